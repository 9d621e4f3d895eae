"""Slow, obvious NumPy versions of what the kernels compute."""

import numpy as np


def groups_of(matrix, format):
    """Index expressions for each group, in storage order."""
    rows, columns = matrix.shape
    if format.granularity == "tensor":
        return [np.s_[:, :]]
    size = format.group_size or columns
    return [np.s_[row, at : at + size] for row in range(rows) for at in range(0, columns, size)]


def integer_minmax(matrix, format):
    """Unsigned codes, scales and decoded values, for float32 scales."""
    codes, decoded, scales = np.empty(matrix.shape, int), np.empty_like(matrix), []
    top, half = np.float32(2**format.bits - 1), 2 ** (format.bits - 1)
    for group in groups_of(matrix, format):
        x = matrix[group]
        if format.symmetric:
            scale = np.abs(x).max() / np.float32(half - 1)
            levels = np.clip(np.rint(x / scale), -half, half - 1)
            codes[group] = levels.astype(int) % 256 if format.bits == 8 else levels + half
        else:
            low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
            scale = (high - low) / top
            zero = np.clip(np.rint(-low / scale), 0, top)
            codes[group] = np.clip(np.rint(x / scale + zero), 0, top)
            levels = codes[group].astype(np.float32) - zero
        decoded[group] = levels * scale
        scales.append(scale)
    return codes, np.array(scales), decoded


def pack_rows(codes, bits):
    spread = (codes[:, :, None] >> np.arange(bits)) & 1
    return np.packbits(spread.reshape(len(codes), -1).astype(np.uint8), axis=1, bitorder="little")


def table_minmax(matrix, format, levels):
    decoded = np.empty_like(matrix)
    levels = np.array(levels, np.float32)
    for group in groups_of(matrix, format):
        scale = np.abs(matrix[group]).max() / np.abs(levels).max()
        distances = np.abs((matrix[group] / scale)[..., None] - levels)
        decoded[group] = levels[distances.argmin(axis=-1)] * scale
    return decoded


def error_stats(original, other, threshold=0.1):
    x = np.asarray(original).astype(np.float64)
    error = np.abs(x - np.asarray(other).astype(np.float64))
    return {
        "mse": np.mean(error**2),
        "mae": error.mean(),
        "max_error": error.max(),
        "sqnr_db": 10 * np.log10(np.sum(x**2) / np.sum(error**2)),
        "outlier_rate": np.mean(error > threshold),
    }


def weighted_error(original, decoded, importance=1.0):
    return np.sum((original.astype(np.float64) - decoded) ** 2 * importance)


def gptq(weights, hessian, steps, low, high):
    """Algorithm 1 of Frantar et al. (2022), by falling diagonal, with a fixed step per weight."""
    order = np.argsort(np.diag(hessian), kind="stable")[::-1]
    upper = np.linalg.cholesky(np.linalg.inv(hessian[np.ix_(order, order)])).T
    remaining, out = weights[:, order].astype(np.float64), np.empty(weights.shape)
    for k, column in enumerate(order):
        step = steps[:, column]
        out[:, column] = np.clip(np.rint(remaining[:, k] / step), low, high) * step
        remaining[:, k:] -= np.outer((remaining[:, k] - out[:, column]) / upper[k, k], upper[k, k:])
    return out


def output_error(weights, changed, inputs):
    return np.sum(((weights - changed) @ inputs.T) ** 2) / np.sum((weights @ inputs.T) ** 2)


def joined_slabs(slabs):
    """The bytes of each part, from the parts of each slab."""
    return {
        name: b"".join(parts[name].tobytes() for parts in slabs if name in parts)
        for name in slabs[0]
    }
