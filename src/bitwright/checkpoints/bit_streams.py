"""Codes of up to 8 bits, end to end along each row, lowest bit first."""

import numpy as np


def pack_codes(codes: np.ndarray, bits: int) -> np.ndarray:
    rows, count = codes.shape
    eights = np.pad(codes, ((0, 0), (0, -count % 8))).reshape(-1, 8)
    whole = np.zeros((len(eights), bits), np.uint8)
    for index in range(8):
        byte, shift = divmod(index * bits, 8)
        whole[:, byte] |= eights[:, index] << shift
        if shift + bits > 8:
            whole[:, byte + 1] |= eights[:, index] >> 8 - shift
    return np.ascontiguousarray(whole.reshape(rows, -1)[:, : -(-count * bits // 8)])


def unpack_codes(streams: np.ndarray, bits: int, count: int) -> np.ndarray:
    """The first `count` codes in each row's bit stream. Eight codes always fill whole bytes."""
    rows, eights = len(streams), -(-count // 8)
    streams = streams[:, : eights * bits]
    whole = np.pad(streams, ((0, 0), (0, eights * bits - streams.shape[1]))).reshape(-1, bits)
    codes = np.empty((len(whole), 8), np.uint8)
    for index in range(8):
        byte, shift = divmod(index * bits, 8)
        codes[:, index] = whole[:, byte] >> shift
        if shift + bits > 8:
            codes[:, index] |= whole[:, byte + 1] << 8 - shift
    codes &= (1 << bits) - 1
    return np.ascontiguousarray(codes.reshape(rows, 8 * eights)[:, :count])
