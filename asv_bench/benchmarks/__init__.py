"""What asv tracks across commits. Lower is better for every figure."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
#: CI's quick run leaves out every case with a parameter named "large".
SHAPES = {"small": (4, 256), "large": (2048, 2048)}


def student_t(shape, seed=0):
    """Heavy-tailed values at the scale of real weights."""
    return (0.02 * np.random.default_rng(seed).standard_t(5, shape)).astype(np.float32)
