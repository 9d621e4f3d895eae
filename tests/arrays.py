"""Seeded arrays, and exact comparison."""

import numpy as np

from asv_bench.benchmarks import student_t as student_t


def random(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def correlated_inputs(tokens, channels, seed=0):
    random = np.random.default_rng(seed)
    mixing = (
        random.standard_normal((channels, channels)) / np.arange(1, channels + 1)[:, None] ** 0.7
    )
    inputs = random.standard_normal((tokens, channels)) @ mixing
    return (inputs * random.lognormal(0, 0.7, channels)).astype(np.float32)


def stored_bytes(quantized):
    return {name: part.tobytes() for name, part in quantized.parts.items()}
