"""Choosing formats once their errors are known."""

import numpy as np

from bitwright.formats import GGML_FORMATS
from bitwright.planning.allocation import allocate


def problem(tensors, spread, seed=0):
    """A large model's shapes in every GGUF type. With no `spread`, whole kinds of tensor tie."""
    random = np.random.default_rng(seed)
    shapes = [(8192, 8192), (1024, 8192), (28672, 8192), (8192, 28672)]
    shapes = [(128256, 8192), *(shapes[n % len(shapes)] for n in range(tensors - 1))]
    sizes = np.array([[f.nbytes(shape) for f in GGML_FORMATS.values()] for shape in shapes])
    bits = 8 * sizes / np.prod(shapes, axis=1)[:, None]
    worth = random.lognormal(0, spread, (tensors, 1)) * random.lognormal(
        0, spread / 20, sizes.shape
    )
    return sizes.tolist(), (worth * 4.0**-bits).tolist(), int(np.prod(shapes, axis=1).sum())


class Allocation:
    params = ([2.7, 4.2, 6.0, 8.4], [0.0, 1.0])
    param_names = ("bits_per_weight", "spread")

    def setup(self, bits_per_weight, spread):
        self.sizes, self.losses, weights = problem(1000, spread)
        self.most = int(bits_per_weight * weights / 8)

    def time_a_thousand_tensors(self, bits_per_weight, spread):
        allocate(self.sizes, self.losses, self.most, self.most * 99 // 100)
