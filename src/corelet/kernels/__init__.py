"""Kernels: each formula once, and its evaluation on blocks of rows."""

from corelet.kernels.basis import (
    DENSE_WIDTH,
    Basis,
    as_points,
    nearest_point,
    self_similarity,
    squared_norms,
)
from corelet.kernels.expansion import Expansion
from corelet.kernels.formulas import KERNEL_NAMES, Kernel

__all__ = [
    "DENSE_WIDTH",
    "KERNEL_NAMES",
    "Basis",
    "Expansion",
    "Kernel",
    "as_points",
    "nearest_point",
    "self_similarity",
    "squared_norms",
]
