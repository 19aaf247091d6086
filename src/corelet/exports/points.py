"""Core points as the dense numbers that other runtimes take."""

from corelet import limits
from corelet._types import Array, Matrix
from corelet.rows import dense

_MAX_BYTES = 2_000_000_000


def dense_points(points: Matrix) -> Array:
    """The points, unless they are too wide to be written out in full."""
    n_bytes = 8.0 * points.shape[0] * points.shape[1]
    limits.require_within(n_bytes, _MAX_BYTES, "Bytes of dense core points to export")
    return dense(points)
