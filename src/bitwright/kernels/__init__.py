"""Numba kernels. This is the only package that imports Numba."""
