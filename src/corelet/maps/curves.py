"""Piecewise-linear curves of single columns: where their knots go, and their compiled loops."""

from typing import NamedTuple

import numpy as np

from corelet._compile import formula
from corelet._types import Array
from corelet.model.maps import CurvedMap
from corelet.tables.scaling import without_far


class Curves(NamedTuple):
    """The curves of a ``CurvedMap``, with all their knots in one array."""

    columns: Array
    ends: Array
    knots: Array
    values: Array

    @property
    def starts(self) -> Array:
        """Where each curve's knots begin."""
        return self.ends - np.diff(self.ends, prepend=0)

    def locate(self, X: Array) -> tuple[Array, Array]:
        """For each row and curve, the knot to its left and how far it is towards the next."""
        places = np.empty((len(X), len(self.columns)))
        for c, (start, end) in enumerate(zip(self.starts, self.ends, strict=True)):
            places[:, c] = np.interp(
                X[:, self.columns[c]], self.knots[start:end], np.arange(start, end)
            )
        left = np.minimum(places.astype(np.int32), self.ends - 2).astype(np.int32)
        return left, (places - left).astype(X.dtype)


def join_curves(curves: list[tuple[int, Array, Array]]) -> Curves:
    """From each curve's column, knots and values."""
    columns, knots, values = zip(*curves, strict=True) if curves else ((), (), ())
    ends = np.cumsum([len(each) for each in knots], dtype=int)
    return Curves(
        np.array(columns, int),
        ends,
        *(np.concatenate([np.empty(0), *each]) for each in (knots, values)),
    )


def place_knots(x: Array, n_knots: int) -> Array:
    """Half at quantiles of the rows, and half at quantiles of the distinct values."""
    distinct = np.unique(x.astype(np.float32))
    if len(distinct) <= n_knots:
        return distinct
    levels = np.linspace(0, 1, n_knots // 2 + 1)
    of_rows = np.quantile(x, levels, method="nearest").astype(np.float32)
    return np.unique(
        np.r_[of_rows, np.quantile(distinct, (levels[1:] + levels[:-1]) / 2, method="nearest")]
    )


def first_values(x: Array, knots: Array) -> Array:
    """A rising curve halfway between ranks and values, of mean 0 and variance 1 on the rows."""
    ordered, near = np.sort(x), without_far(x)
    ranks = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    clipped = np.clip(knots, near.mean() - 4 * near.std(), near.mean() + 4 * near.std())

    def standard(values: Array) -> Array:
        on_rows = np.interp(x, knots, values)
        return np.asarray((values - on_rows.mean()) / (on_rows.std() or 1))

    return standard(standard(ranks) + standard(clipped))


def standard_map(X: Array, n_knots: int) -> CurvedMap:
    """The map that nothing has been learned for: a first curve for each column of many values.

    With no knots, columns are only standardised. Those of two values span 1, as categories do.
    """
    sample, curves, plain, scales = X[:: -(-len(X) // 20_000)], [], [], []
    spans = np.ptp(X, axis=0)
    for column in np.flatnonzero(spans).tolist() or [0]:
        x = sample[:, column].astype(float)
        if n_knots and len(knots := place_knots(x, n_knots)) > 2:
            curves.append((column, knots, first_values(x, knots)))
        else:
            plain.append(column)
            is_binary = len(np.unique(x)) <= 2
            scales.append(1 / ((spans[column] if is_binary else x.std()) or 1))
    linear = np.diag(np.r_[scales, np.ones(len(curves))])
    return CurvedMap(
        X.shape[1], np.array(plain, int), *join_curves(curves), linear, sample.mean(axis=0)
    )


@formula
def interpolate(values: Array, left: Array, share: Array, out: Array) -> None:
    """Each curve at one row, from ``Curves.locate``."""
    for c in range(len(left)):
        k = left[c]
        out[c] = values[k] + share[c] * (values[k + 1] - values[k])


@formula
def spread_gradient(gradient: Array, left: Array, share: Array, in_values: Array) -> None:
    """Add a gradient in the result of ``interpolate`` to the one in the values."""
    for c in range(len(left)):
        onward = share[c] * gradient[c]
        in_values[left[c]] += gradient[c] - onward
        in_values[left[c] + 1] += onward
