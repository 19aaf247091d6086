"""Kernel values between blocks of rows and a fixed set of points."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils.extmath import safe_sparse_dot

from corelet._types import Array, Matrix
from corelet.kernels.formulas import Kernel, apply_profile
from corelet.rows import block_slices, dense, parallel_map

# Up to this width, dense points cost little memory and make every product quicker.
DENSE_WIDTH = 4096
# Past this share of non-zeros, a tile of sparse rows is quicker to multiply as a dense one.
_DENSE_SHARE = 0.04
# Kernel values made at a time, few enough to stay in the processor's cache.
_TILE = 1 << 19


def as_points(X: Matrix) -> Matrix:
    """Rows in the form that points take: dense, unless they are sparse and wide."""
    return dense(X) if X.shape[1] <= DENSE_WIDTH else X


def squared_norms(X: Matrix) -> Array:
    """The squared length of each row."""
    if sparse.issparse(X):
        return np.asarray(X.multiply(X).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", X, X))


class Basis:
    """The functions ``k(., z)`` of some points ``z``, ready to be evaluated by GEMM."""

    def __init__(self, kernel: Kernel, points: Matrix, dtype: DTypeLike) -> None:
        self.kernel, self.points, self.dtype = kernel, points, np.dtype(dtype)
        self._origin: Array | None = None
        if kernel.isotropic and not sparse.issparse(points):
            # Far from the origin, |x|^2 - 2 x.z + |z|^2 loses every digit: move the origin.
            mean = points.mean(axis=0, dtype=np.result_type(points, self.dtype))
            if np.square(mean, dtype=float).sum() > 0.8 * squared_norms(points).mean():
                self._origin = mean
        moved = points if self._origin is None else points - self._origin
        moved = self._moved = moved.astype(self.dtype, copy=False)
        self._point_terms = kernel.scale * squared_norms(moved)
        factor = moved.T * (-2 * kernel.scale if kernel.isotropic else kernel.scale)
        self._factor = factor.tocsr() if sparse.issparse(factor) else factor

    def __len__(self) -> int:
        return int(self.points.shape[0])

    def at(self, points: Matrix) -> "Basis":
        """The same kernel and precision at other points."""
        return Basis(self.kernel, points, self.dtype)

    def precise(self) -> "Basis":
        """The same points in float64, on the CPU."""
        return Basis(self.kernel, self.points, np.float64)

    def cache_room(self, memory: float) -> float:
        """The bytes that cached values may take, given the budget for main memory."""
        return memory

    def _prepare(self, X: Matrix) -> Matrix:
        if self._origin is not None:
            X = dense(X) - self._origin
        elif sparse.issparse(X) and X.nnz > _DENSE_SHARE * X.shape[0] * X.shape[1]:
            X = dense(X)
        return X.astype(self.dtype, copy=False)

    def _terms(self, X: Matrix, out: Array | None = None) -> tuple[Array, Array]:
        """The parts of ``t`` that depend on the rows: with the points, and alone."""
        X = self._prepare(X)
        if sparse.issparse(X) or sparse.issparse(self._factor):
            cross = np.ascontiguousarray(safe_sparse_dot(X, self._factor, dense_output=True))
        else:
            cross = np.matmul(X, self._factor, out=out)
        return cross, self.kernel.scale * squared_norms(X)

    def _finish(self, cross: Array, row_terms: Array, slope: bool) -> Array:
        if not self.kernel.isotropic:
            return np.asarray(self.kernel.polynomial(cross, slope=slope))
        apply_profile(cross, row_terms, self._point_terms, self.kernel.order, slope)
        return cross

    def _tiles(self, n_rows: int) -> list[slice]:
        # Each GEMM repacks the points, which only many rows repay when those are wide.
        height = max(_TILE // len(self), 2 * min(self.points.shape[1], 1024), 64)
        return [slice(start, start + height) for start in range(0, n_rows, height)]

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
        toward: Array = np.asarray(in_t.T @ self._prepare(X))
        if self.kernel.isotropic:
            toward -= in_t.sum(axis=0)[:, None] * self._moved
        toward *= -2 * self.kernel.scale if self.kernel.isotropic else self.kernel.scale
        return toward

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

    def combine(self, X: Matrix, coef: Array) -> Array:
        """``values(X) @ coef.T``, without ever holding all the values."""
        columns = coef.T.astype(self.dtype, copy=False)
        scores = np.empty((X.shape[0], len(coef)))
        for tile in self._tiles(X.shape[0]):
            scores[tile] = self._finish(*self._terms(X[tile]), slope=False) @ columns
        return scores

    def from_distances(self, squared: Array) -> Array:
        """An isotropic kernel's values, from squared distances to the points."""
        values: Array = squared * self.kernel.gamma
        rows, points = (np.zeros(length, self.dtype) for length in values.shape)
        apply_profile(values, rows, points, self.kernel.order, False)
        return values

    def nearest(self, X: Matrix) -> tuple[Array, Array]:
        """Each row's nearest point, and ``t`` at that point. For isotropic kernels."""
        which, t = np.empty(X.shape[0], np.intp), np.empty(X.shape[0])
        for tile in self._tiles(X.shape[0]):
            cross, row_terms = self._terms(X[tile])
            cross += self._point_terms
            which[tile] = cross.argmin(axis=1)
            t[tile] = cross[np.arange(len(cross)), which[tile]] + row_terms
        return which, np.maximum(t, 0)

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
