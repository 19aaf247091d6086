"""The kernel between rows and a fixed set of points, by matrix products."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from corelet._types import Array, Matrix
from corelet.model.kernel import Kernel, profile, rational

# Past this share of non-zeros, a tile of sparse rows is quicker to multiply as a dense one.
_DENSE_SHARE = 0.04
# Kernel values made at a time, few enough to stay in the processor's cache.
_TILE = 1 << 19


def is_sparse(X: Matrix) -> bool:
    """Whether this is one of SciPy's sparse matrices."""
    return hasattr(X, "toarray")


def dense(X: Matrix) -> Array:
    """The matrix as an array, not copied if it is one."""
    return np.asarray(X.toarray() if is_sparse(X) else X)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """Put matrices one under another."""
    if len(matrices) == 1:
        return matrices[0]
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy import sparse  # Whoever made a sparse matrix has it.

    return sparse.vstack([sparse.csr_matrix(matrix) for matrix in matrices], format="csr")


def squared_norms(X: Matrix) -> Array:
    """The squared length of each row."""
    if is_sparse(X):
        return np.asarray(X.multiply(X).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", X, X))


class PlainBasis:
    """The functions ``k(., z)`` of some points ``z``. ``kernels.Basis`` is its compiled form."""

    # The compiled form of a lookup model's sums, if there is one.
    add_vectors: ClassVar[Any] = None

    @staticmethod
    def rational(cross: Array, row_terms: Array, point_terms: Array, tail: int) -> Array:
        """The rational kernel of several members, from the parts of their squared distances."""
        return np.asarray(rational(cross + row_terms + point_terms, tail)[0])

    def __init__(self, kernel: Kernel, points: Matrix, dtype: DTypeLike) -> None:
        self.kernel, self.points, self.dtype = kernel, points, np.dtype(dtype)
        self._origin: Array | None = None
        if kernel.isotropic and not is_sparse(points):
            # Far from the origin, |x|^2 - 2 x.z + |z|^2 loses every digit: move the origin.
            mean = points.mean(axis=0, dtype=np.result_type(points, self.dtype))
            if np.square(mean, dtype=float).sum() > 0.8 * squared_norms(points).mean():
                self._origin = mean
        moved = points if self._origin is None else points - self._origin
        self._moved = moved.astype(self.dtype, copy=False)
        self._point_terms = kernel.scale * squared_norms(self._moved)
        factor = self._moved.T * (-2 * kernel.scale if kernel.isotropic else kernel.scale)
        self._factor = factor.tocsr() if is_sparse(factor) else factor

    def __len__(self) -> int:
        return int(self.points.shape[0])

    def _prepare(self, X: Matrix) -> Matrix:
        if self._origin is not None:
            X = dense(X) - self._origin
        elif is_sparse(X) and X.nnz > _DENSE_SHARE * X.shape[0] * X.shape[1]:
            X = dense(X)
        return X.astype(self.dtype, copy=False)

    def _terms(self, X: Matrix, out: Array | None = None) -> tuple[Array, Array]:
        """The parts of ``t`` that depend on the rows: with the points, and alone."""
        X = self._prepare(X)
        if is_sparse(X) or is_sparse(self._factor):
            cross = np.ascontiguousarray(dense(X @ self._factor))
        else:
            cross = np.matmul(X, self._factor, out=out)
        return cross, self.kernel.scale * squared_norms(X)

    def _finish(self, cross: Array, row_terms: Array, slope: bool) -> Array:
        if not self.kernel.isotropic:
            return np.asarray(self.kernel.polynomial(cross, slope=slope))
        t = cross + row_terms[:, None] + self._point_terms
        return np.asarray(profile(t, self.kernel.order, slope))

    def _tiles(self, n_rows: int) -> list[slice]:
        # Each GEMM repacks the points, which only many rows repay when those are wide.
        height = max(_TILE // len(self), 2 * min(self.points.shape[1], 1024), 64)
        return [slice(start, start + height) for start in range(0, n_rows, height)]

    def combine(self, X: Matrix, coef: Array) -> Array:
        """``k(X, points) @ coef.T``, without ever holding all the kernel's values."""
        columns = coef.T.astype(self.dtype, copy=False)
        scores = np.empty((X.shape[0], len(coef)))
        for tile in self._tiles(X.shape[0]):
            scores[tile] = self._finish(*self._terms(X[tile]), slope=False) @ columns
        return scores

    def nearest(self, X: Matrix) -> tuple[Array, Array]:
        """Each row's nearest point, and ``t`` at that point. For isotropic kernels."""
        which, t = np.empty(X.shape[0], np.intp), np.empty(X.shape[0])
        for tile in self._tiles(X.shape[0]):
            cross, row_terms = self._terms(X[tile])
            cross += self._point_terms
            which[tile] = cross.argmin(axis=1)
            t[tile] = cross[np.arange(len(cross)), which[tile]] + row_terms
        return which, np.maximum(t, 0)
