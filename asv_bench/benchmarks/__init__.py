"""What asv tracks across commits. Lower is better for every figure."""

import numpy as np


def student_t(shape, seed=0):
    """Heavy-tailed values at the scale of real weights."""
    return (0.02 * np.random.default_rng(seed).standard_t(5, shape)).astype(np.float32)
