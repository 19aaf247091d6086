"""The compiled halves of one step of learning a map: rows to kernel values, and gradients back.

The points are the last rows of a batch. The kernel is Matérn's of smoothness 3/2.
"""

import numpy as np

import corelet.kernels.elementary  # noqa: F401  (It makes the formula compilable.)
from corelet._compile import compiled
from corelet._types import Array
from corelet.maps.curves import interpolate, spread_gradient
from corelet.model.kernel import profile


@compiled
def gather(plain: Array, left: Array, share: Array, values: Array, rows: Array) -> Array:
    """These rows' plain columns, and then their curves."""
    inputs = np.empty((len(rows), plain.shape[1] + left.shape[1]), plain.dtype)
    for i, row in enumerate(rows):
        own, source = inputs[i], plain[row]
        for j in range(len(source)):
            own[j] = source[j]
        interpolate(values, left[row], share[row], own[len(source) :])
    return inputs


@compiled
def scatter(in_curves: Array, left: Array, share: Array, rows: Array, n_knots: int) -> Array:
    """The gradient in the curves' values, from the one in the curves at these rows."""
    in_values = np.zeros(n_knots, in_curves.dtype)
    for i, row in enumerate(rows):
        spread_gradient(in_curves[i], left[row], share[row], in_values)
    return in_values


@compiled
def kernel_and_slopes(cross: Array, X: Array, points: Array, gamma: float) -> Array:
    """Turn ``X @ points.T`` into kernel values, in place, and return their slopes in ``t``."""
    real, slopes = cross.dtype.type, np.empty_like(cross)
    lengths = np.empty(len(points), cross.dtype)
    for j in range(len(points)):
        lengths[j] = _squared_length(points[j])
    for i in range(len(X)):
        row, row_slopes, own = cross[i], slopes[i], _squared_length(X[i])
        for j in range(len(row)):
            t = real(gamma) * (own + lengths[j] - real(2) * row[j])
            row[j], row_slopes[j] = profile(t, 3, False), profile(t, 3, True)
    return slopes


@compiled
def _squared_length(row: Array) -> float:
    total = row.dtype.type(0)
    for value in row:
        total += value * value
    return total  # type: ignore[no-any-return]


@compiled
def weigh(slopes: Array, in_values: Array) -> tuple[Array, Array]:
    """Multiply the slopes by the gradient in the values, in place; and sum rows and columns."""
    by_row, by_point = np.empty(len(slopes), slopes.dtype), np.zeros(slopes.shape[1], slopes.dtype)
    for i in range(len(slopes)):
        row, factors, total = slopes[i], in_values[i], slopes.dtype.type(0)
        for j in range(len(row)):
            row[j] *= factors[j]
            total += row[j]
            by_point[j] += row[j]
        by_row[i] = total
    return by_row, by_point
