"""Factors and products of the solvers' square matrices, a panel to each of our own threads."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from corelet._types import Array
from corelet.rows import parallel_map

_PANEL = 256


def cholesky(matrix: Array, ridges: Sequence[float]) -> Array | None:
    """The factor of a matrix, read from its lower triangle, for ``times_inverse``.

    The diagonal is raised, in place, by each of these shares in turn. None if none suffices.
    """
    diagonal = matrix.diagonal().copy()
    for ridge in ridges if np.isfinite(diagonal).all() else ():
        np.fill_diagonal(matrix, diagonal * (1 + ridge))
        # Transposed, it is in Fortran order.
        factor, failed = lapack.get_lapack_funcs("potrf", [matrix])(matrix.T, clean=False)
        if not failed:
            return np.asarray(factor)
    return None


def _panels(size: int) -> list[slice]:
    """Column panels, the last first: those meet the longest rows of a lower triangle."""
    return [slice(start, min(start + _PANEL, size)) for start in range(0, size, _PANEL)][::-1]


def add_lower_gram(total: Array, rows: Array) -> None:
    """Add ``rows.T @ rows`` to the lower triangle of ``total``; the rest then means nothing."""

    def add(p: slice) -> None:
        total[p, : p.start] += rows[:, p].T @ rows[:, : p.start]
        total[p, p] += rows[:, p].T @ rows[:, p]

    parallel_map(add, _panels(len(total)))


def times_inverse(vectors: Array, factor: Array) -> Array:
    """``vectors @ inv(matrix)``, given the matrix's ``cholesky``."""
    solve = lapack.get_lapack_funcs("potrs", [factor])
    return np.asarray(solve(factor, vectors.T.astype(factor.dtype, copy=False))[0].T)


def times_symmetric(vectors: Array, matrix: Array) -> Array:
    """``vectors @ matrix``, a panel to a thread."""
    return np.hstack(parallel_map(lambda p: vectors @ matrix[p].T, _panels(len(matrix))[::-1]))
