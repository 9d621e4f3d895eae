"""Seeded float32 weights with known distributions."""

import numpy as np

from bitwright.errors import BitwrightError

Size = int | tuple[int, ...]


def generate_gaussian_weights(
    size: Size, mean: float = 0.0, std_dev: float = 1.0, seed: int = 42
) -> np.ndarray:
    return np.random.default_rng(seed).normal(mean, std_dev, size).astype(np.float32)


def generate_uniform_weights(
    size: Size, low: float = -1.0, high: float = 1.0, seed: int = 43
) -> np.ndarray:
    return np.random.default_rng(seed).uniform(low, high, size).astype(np.float32)


def generate_weights_with_outliers(
    size: Size, outlier_ratio: float = 0.01, outlier_magnitude: float = 10.0, seed: int = 44
) -> np.ndarray:
    """Standard normal values, of which exactly ⌊n · ratio⌋ are ± the magnitude."""
    if not 0 <= outlier_ratio <= 1:
        raise BitwrightError(f"outlier_ratio must be from 0 to 1, not {outlier_ratio}")
    random = np.random.default_rng(seed)
    weights = random.normal(size=size).astype(np.float32)
    count = int(round(weights.size * outlier_ratio, 6))  # 100 · 0.29 falls just short of 29.
    places = random.choice(weights.size, count, replace=False)
    weights.flat[places] = outlier_magnitude * random.choice([-1, 1], count)
    return weights


def generate_multi_channel_weights(
    num_channels: int, features_per_channel: int, scale_variance: float = 5.0, seed: int = 45
) -> np.ndarray:
    """Independent normal rows. Row c has a standard deviation of 1 + variance · c / channels."""
    deviations = 1 + scale_variance * np.arange(num_channels) / max(num_channels, 1)
    rows = np.random.default_rng(seed).normal(size=(num_channels, features_per_channel))
    return (rows * deviations[:, None]).astype(np.float32)
