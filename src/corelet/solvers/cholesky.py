"""The inverse Cholesky factor and its products, as GEMMs of panels on our own threads.

SciPy's LAPACK holds the GIL and would wake a second pool of BLAS threads.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

from corelet._types import Array
from corelet.rows import parallel_map

_DIRECT_SIZE = 160
_PANEL = 256


def inverse_cholesky(matrix: Array, ridges: Sequence[float]) -> Array | None:
    """``inv(L)`` for ``L @ L.T = matrix``, read from its lower triangle.

    The diagonal is raised, in place, by each of these shares in turn. None if none suffices.
    """
    diagonal, inverse = matrix.diagonal().copy(), np.zeros_like(matrix)
    for ridge in ridges if np.isfinite(diagonal).all() else ():
        np.fill_diagonal(matrix, diagonal * (1 + ridge))
        with suppress(np.linalg.LinAlgError):
            _invert(matrix, inverse)
            return inverse
    return None


def _panels(size: int) -> list[slice]:
    """Column panels, the last first: those meet the longest rows of a lower triangle."""
    return [slice(start, min(start + _PANEL, size)) for start in range(0, size, _PANEL)][::-1]


def _invert(matrix: Array, inverse: Array) -> None:
    size = len(matrix)
    if size <= _DIRECT_SIZE:
        inverse[:] = lapack.dtrtri(np.linalg.cholesky(matrix), lower=1)[0]
        return
    half = size // 2
    top, corner, bottom = inverse[:half, :half], inverse[half:, :half], inverse[half:, half:]
    _invert(matrix[:half, :half], top)
    below, coupling = np.empty((2, size - half, half))
    complement = matrix[half:, half:].copy()

    # Each product skips the panels that are zero in its triangular operand.
    def solve_below(p: slice) -> None:
        below[:, p] = matrix[half:, : p.stop] @ top[p, : p.stop].T

    def couple(p: slice) -> None:
        coupling[:, p] = below[:, p.start :] @ top[p.start :, p]

    def reduce(p: slice) -> None:
        complement[p, : p.stop] -= below[p] @ below[: p.stop].T

    def fill_corner(p: slice) -> None:
        corner[p] = -bottom[p, : p.stop] @ coupling[: p.stop]

    parallel_map(solve_below, _panels(half))
    parallel_map(couple, _panels(half)[::-1])
    parallel_map(reduce, _panels(size - half))
    _invert(complement, bottom)
    parallel_map(fill_corner, _panels(size - half))


def add_lower_gram(total: Array, rows: Array) -> None:
    """Add ``rows.T @ rows`` to the lower triangle of ``total``; the rest then means nothing."""

    def add(p: slice) -> None:
        total[p, : p.start] += rows[:, p].T @ rows[:, : p.start]
        total[p, p] += rows[:, p].T @ rows[:, p]

    parallel_map(add, _panels(len(total)))


def times_inverse(vectors: Array, factor: Array) -> Array:
    """``vectors @ factor.T @ factor``, in one read of the factor's lower triangle."""

    def part(p: slice) -> Array:
        rows = factor[p, : p.stop]
        return np.asarray((vectors[:, : p.stop] @ rows.T) @ rows)

    product = np.zeros_like(vectors)
    for term in parallel_map(part, _panels(len(factor))):
        product[:, : term.shape[1]] += term
    return product


def times_symmetric(vectors: Array, matrix: Array) -> Array:
    """``vectors @ matrix``, a panel to a thread."""
    return np.hstack(parallel_map(lambda p: vectors @ matrix[p].T, _panels(len(matrix))[::-1]))
