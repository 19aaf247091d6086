"""A fitted kernel machine: a weighted sum of kernels for each head."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from corelet._types import Array, Matrix
from corelet.kernels.basis import Basis
from corelet.kernels.formulas import Kernel

_NEAR_TIE = 0.005


@dataclass(frozen=True)
class Expansion:
    """``f(x) = coef[:, :-1] @ k(points, x) + coef[:, -1]``, evaluated in ``precision``."""

    kernel: Kernel
    points: Matrix
    coef: Array
    precision: str

    @cached_property
    def basis(self) -> Basis:
        """The points, prepared once for every later prediction."""
        return Basis(self.kernel, self.points, self.precision)

    @cached_property
    def _precise_basis(self) -> Basis:
        return self.basis.precise()

    def scores(self, X: Matrix) -> Array:
        """The decision values, shape (rows, heads)."""
        weights, bias = self.coef[:, :-1], self.coef[:, -1]
        scores: Array = self.basis.combine(X, weights) + bias
        if self.precision != "float64":
            # Near ties are redone, so that no class depends on a row's batch or on the runtime.
            best = np.sort(scores, axis=1)[:, -2:]
            close = np.flatnonzero(np.abs(best[:, -1] - best[:, 0] * (len(bias) > 1)) < _NEAR_TIE)
            if len(close):
                scores[close] = self._precise_basis.combine(X[close], weights) + bias
        return scores

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
