"""Sums of outer products over tokens."""

import numpy as np
import torch
from torch import Tensor

_STRIP = 384


class ProductSum:
    """Σ AᵀB over batches. Each product has its factors' precision, and the sum is float32."""

    def __init__(self) -> None:
        self._total: Tensor | None = None
        self._upper_only = False

    def add(self, left: Tensor, right: Tensor | None = None) -> None:
        """With no `right`, always, the sum is a Gram matrix, and half of it is not computed."""
        self._upper_only = right is None
        right = left if right is None else right
        if self._total is None:
            self._total = torch.zeros(left.shape[1], right.shape[1], device=left.device)
        height = _STRIP if self._upper_only and left.is_cpu else left.shape[1]
        with torch.autocast(left.device.type, enabled=False):
            for top in range(0, left.shape[1], height):
                rows = slice(top, top + height)
                self._total[rows, top:] += left[:, rows].T @ right[:, top:]

    def result(self) -> np.ndarray:
        assert self._total is not None
        total = self._total.triu() + self._total.triu(1).T if self._upper_only else self._total
        return total.cpu().numpy()
