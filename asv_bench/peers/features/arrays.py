"""The rows that work on arrays."""

from functools import cache, partial

import numpy as np
import scipy.stats
from ml_dtypes import bfloat16

import bitwright as bw
from asv_bench.benchmarks import student_t
from asv_bench.peers import ggml
from asv_bench.peers.features.jobs import COPY, READ, Job, timing
from asv_bench.peers.racing import best_seconds, read_seconds
from bitwright.analysis.distributions import SAMPLE_SIZE
from bitwright.threads import map_in_threads

SHAPES = {"small": (131, 768), "large": (4999, 2304), "thin": (45007, 256)}
EXPERTS = {"small": (3, 43, 768), "large": (7, 713, 2304), "thin": (523, 86, 256)}


@cache
def weights(size, dtype=np.float32, order="C", seed=0):
    if (dtype, order) == (np.float32, "C"):
        return student_t(SHAPES[size], seed)
    return weights(size, np.float32, "C", seed).astype(dtype, order)


@cache
def stats(size):
    return bw.ActivationStats.from_activations(student_t((4096, SHAPES[size][1])))


def moving(*arrays, written=0):
    """The time to read the arrays, and to fill `written` bytes of new memory, on our threads."""

    def fill():
        map_in_threads(lambda part: part.fill(1), np.array_split(np.empty(written, np.uint8), 8))

    stored = [array.T if array.flags.f_contiguous else array for array in arrays]
    return lambda: read_seconds(*stored) + (best_seconds(fill) if written else 0)


def encoding(format, dtype=np.float32, order="C", experts=False):
    def job(size):
        values = weights(size, dtype, order)
        values = np.resize(values, EXPERTS[size]) if experts else values
        return Job(partial(bw.quantize, values, format), moving(values))

    return job


def encoding_beside_ggml(format):
    return lambda size: Job(
        partial(bw.quantize, weights(size), format), timing(ggml.encode, weights(size), format)
    )


def decoding(format, dtype):
    def job(size):
        packed = bw.quantize(weights(size), format)
        limit = moving(packed.data, written=packed.size * np.dtype(dtype).itemsize)
        return Job(partial(packed.dequantize, dtype), limit)

    return job


def comparing(size):
    first, second = weights(size, np.float16), weights(size, seed=1)
    return Job(partial(bw.compare, first, second), moving(first, second))


def comparing_packed(size):
    values = weights(size, bfloat16, "F")
    packed = bw.quantize(values, "nf4")
    return Job(partial(bw.compare, values, packed), moving(values, packed.data))


def calibrating(kind):
    def call(batches):
        calibrator = kind()
        for batch in batches:
            calibrator.update(batch)
        return calibrator.parameters("int8-asym")

    return lambda size: Job(partial(call, np.array_split(weights(size), 5)), moving(weights(size)))


def pruning(*options, with_stats=False):
    def job(size):
        values = weights(size, np.float16)
        call = partial(bw.prune, values, *options, stats=stats(size) if with_stats else None)
        return Job(call, moving(values, written=values.nbytes + values.size))

    return job


def merging(size):
    first, second, base = (weights(size, bfloat16, "F", seed) for seed in range(3))
    call = partial(bw.merge, [first, second], "task-arithmetic", base=base)
    return Job(call, moving(first, second, base, written=base.nbytes))


def with_gram(function, *options):
    def job(size):
        values, gram = weights(size), stats(size).gram
        call = partial(function, values, *options, stats=stats(size))
        return Job(call, timing(lambda: values @ np.linalg.cholesky(gram)))

    return job


def alternating(size):
    values, gram = weights(size), stats(size).gram
    call = partial(bw.prune, values, 0.5, "admm", stats=stats(size))
    return Job(call, lambda: 40 * best_seconds(partial(np.matmul, values, gram)))


def describing(size):
    def with_scipy(values):
        sample = np.random.default_rng(0).choice(values, SAMPLE_SIZE)
        scipy.stats.describe(values)
        for family in scipy.stats.norm, scipy.stats.laplace, scipy.stats.t:
            scipy.stats.kstest(sample, family(*family.fit(sample)).cdf)

    return Job(partial(bw.describe, weights(size)), timing(with_scipy, weights(size).ravel()))


def gathering(size):
    call = partial(bw.ActivationStats.from_activations, weights(size), gram=False)
    return Job(call, moving(weights(size)))


def gathering_gram(size):
    values = weights(size)
    call = partial(bw.ActivationStats.from_activations, values)
    return Job(call, timing(np.matmul, values.T, values))


def rounding_in_training(size):
    import torch

    values = weights(size)
    call = partial(bw.straight_through, torch.from_numpy(values).requires_grad_(), "int4-g32")
    return Job(call, moving(values, written=values.nbytes))


def pruning_in_training(size):
    import torch

    values = weights(size)
    layer = torch.nn.Linear(*values.shape[::-1], bias=False)
    layer.weight.data = torch.tensor(values)
    pruner = bw.Pruner(layer, bw.GradualSchedule(0, 10**6, 0.5, 0.9, 1))  # It prunes at each step.
    return Job(pruner.step, moving(values, written=values.nbytes + values.size))


def benchmarking(size):
    if count := {"small": 1 << 10, "large": 3_000_000}.get(size):
        draw = timing(
            np.random.default_rng(0).standard_normal, 4 * count, np.float32
        )  # its four sets
        return Job(partial(bw.run_full_benchmark_suite, count), draw, ("bench", "-n", str(count)))
    return None


CHOLESKY = "NumPy's W × cholesky(H)"
ARRAY_ROWS = {
    "quantize `q4_0`": (encoding("q4_0"), READ),
    "quantize `q4_0`, column-major": (encoding("q4_0", order="F"), READ),
    "quantize `int8-ch`, bfloat16": (encoding("int8-ch", bfloat16), READ),
    "quantize `fp8-e4m3`, float16": (encoding("fp8-e4m3", np.float16), READ),
    "quantize `nf4`, float16 experts": (encoding("nf4", np.float16, experts=True), READ),
    "quantize `q4_k`": (encoding_beside_ggml("q4_k"), "ggml"),
    "dequantize `q4_k`": (decoding("q4_k", np.float32), COPY),
    "dequantize `int4-g32-asym` to bfloat16": (decoding("int4-g32-asym", bfloat16), COPY),
    "compare float16 with float32": (comparing, READ),
    "compare column-major with `nf4`": (comparing_packed, READ),
    "calibrator, min-max": (calibrating(bw.MinMaxCalibrator), READ),
    "calibrator, histogram": (calibrating(bw.HistogramCalibrator), READ),
    "calibrator, percentile": (calibrating(bw.PercentileCalibrator), READ),
    "prune by magnitude, float16": (pruning(0.5), COPY),
    "prune 2:4": (pruning("2:4"), COPY),
    "prune by Wanda": (pruning(0.5, "wanda", with_stats=True), COPY),
    "merge arrays, column-major": (merging, COPY),
    "describe": (describing, "scipy.stats"),
    "activation statistics": (gathering, READ),
    "the same with the Gram matrix": (gathering_gram, "NumPy's XᵀX"),
    "quantize by `gptq`": (with_gram(bw.quantize, "int4-g32", "gptq"), CHOLESKY),
    "prune by SparseGPT": (with_gram(bw.prune, 0.5, "sparsegpt"), CHOLESKY),
    "prune by ADMM": (alternating, "NumPy's W × H, for its 40 products"),
    "training: round `int4-g32`": (rounding_in_training, COPY),
    "training: a pruning step": (pruning_in_training, COPY),
    "bench": (benchmarking, "NumPy drawing the weights"),
}
