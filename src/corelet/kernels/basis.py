"""Kernel values, slopes and Gram matrices for training, through the compiled formula."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from corelet._types import Array, Matrix
from corelet.kernels.elementary import apply_profile
from corelet.model import Kernel
from corelet.model.basis import PlainBasis, squared_norms
from corelet.rows import Rows, block_slices, dense, parallel_map

# Up to this width, dense points cost little memory and make every product quicker.
DENSE_WIDTH = 4096


def as_points(X: Matrix) -> Matrix:
    """Rows in the form that points take: dense, unless they are sparse and wide."""
    return dense(X) if X.shape[1] <= DENSE_WIDTH else X


class Basis(PlainBasis):
    """The functions ``k(., z)`` of some points ``z``, ready to be evaluated by GEMM."""

    def at(self, points: Matrix) -> "Basis":
        """The same kernel and precision at other points."""
        return Basis(self.kernel, points, self.dtype)

    def precise(self) -> "Basis":
        """The same points in float64, on the CPU."""
        return Basis(self.kernel, self.points, np.float64)

    def cache_room(self, memory: float, rows: Rows) -> float:
        """The bytes that cached values may take, given the budget for main memory."""
        return memory

    def _finish(self, cross: Array, row_terms: Array, slope: bool) -> Array:
        if not self.kernel.isotropic:
            return super()._finish(cross, row_terms, slope)
        apply_profile(cross, row_terms, self._point_terms, self.kernel.order, slope)
        return cross

    def values(self, X: Matrix, after: Any = None) -> Any:
        """The kernel between each row and each point, to the right of the columns ``after``."""
        known = 0 if after is None else after.shape[1]
        values = np.empty((X.shape[0], known + len(self)), self.dtype)
        for tile in self._tiles(X.shape[0]):
            if known:
                values[tile, :known] = after[tile]
            out = None if known else values[tile]
            result = self._finish(*self._terms(X[tile], out), slope=False)
            if result is not out:
                values[tile, known:] = result
        return values

    def values_and_slopes(self, X: Matrix) -> tuple[Any, Any]:
        """The kernel, and its derivative in ``t``."""
        cross, row_terms = self._terms(X)
        if self.kernel.name == "rbf":
            values = self._finish(cross, row_terms, slope=False)
            return values, -values
        return self._finish(cross.copy(), row_terms, False), self._finish(cross, row_terms, True)

    def point_gradient(self, X: Matrix, in_t: Array) -> Array:
        """Carry a gradient in ``t``, shape (rows, points), back to the dense points."""
        gradient: Array = np.asarray(in_t.T @ self._prepare(X))
        if self.kernel.isotropic:
            gradient -= in_t.sum(axis=0)[:, None] * self._moved
        gradient *= -2 * self.kernel.scale if self.kernel.isotropic else self.kernel.scale
        return gradient

    def scale_gradient(self, X: Matrix, in_t: Array, in_points: Array) -> float:
        """``sum(in_t * t)``, the gradient in log gamma, given the one in the points."""
        total = float(np.vdot(in_points, self._moved))
        if self.kernel.isotropic:
            row_terms = self.kernel.scale * squared_norms(self._prepare(X))
            total += float(in_t.sum(axis=1) @ row_terms - in_t.sum(axis=0) @ self._point_terms)
        return total

    def distances(self, X: Matrix) -> Array:
        """``t`` between each row and each point. For isotropic kernels."""
        cross, row_terms = self._terms(X)
        cross += self._point_terms
        cross += row_terms[:, None]
        return cross

    def from_distances(self, squared: Array) -> Array:
        """An isotropic kernel's values, from squared distances to the points."""
        values: Array = squared * self.kernel.gamma
        rows, points = (np.zeros(length, self.dtype) for length in values.shape)
        apply_profile(values, rows, points, self.kernel.order, False)
        return values

    def gram(self) -> Array:
        """The kernel among the points, in float64."""
        precise = self.precise()
        gram = np.empty((len(self), len(self)))

        def fill(part: slice) -> None:
            gram[part] = precise.values(self.points[part])

        parallel_map(fill, block_slices(len(self)))
        if self.kernel.isotropic:
            np.fill_diagonal(gram, 1.0)
        return gram


def self_similarity(kernel: Kernel, X: Matrix) -> Array:
    """``k(x, x)`` for each row."""
    if kernel.isotropic:
        return np.ones(X.shape[0])
    return np.asarray(kernel.polynomial(kernel.scale * squared_norms(X).astype(float)))


def nearest_point(X: Matrix, points: Matrix, dtype: DTypeLike = np.float64) -> tuple[Array, Array]:
    """Each row's nearest point, and the squared distance to it."""
    return Basis(Kernel(), points, dtype).nearest(X)
