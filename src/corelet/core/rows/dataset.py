"""Rows together with the summary statistics that one pass over them gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from corelet._types import Array, Matrix
from corelet.core.compiling import compiled
from corelet.core.rows.base import Rows, split
from corelet.core.rows.block import Block, distinct
from corelet.model.basis import dense

# A weight over this multiple of the typical one would attract every core point and mask all
# progress. Such weights are capped while points are chosen, and the final solve is more precise.
UNEVEN_WEIGHTS = 1000
# A sample keeps about this many rows of even the rarest stratum.
_MIN_STRATUM_SAMPLE = 200


class Moments(NamedTuple):
    """Weighted statistics of each column. ``scatter`` is the sum of squared deviations."""

    weight: float
    mean: Array
    scatter: Array
    low: Array
    high: Array

    @property
    def variance(self) -> Array:
        """The variance of each column."""
        return self.scatter / self.weight

    def merge(self, other: "Moments") -> "Moments":
        """The statistics of both sets of rows, by Chan's numerically stable update."""
        if not self.weight or not other.weight:
            return self if self.weight else other
        weight, delta = self.weight + other.weight, other.mean - self.mean
        return Moments(
            weight,
            self.mean + delta * (other.weight / weight),
            self.scatter + other.scatter + delta**2 * (self.weight * other.weight / weight),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )


@compiled
def _dense_sums(X: Array, weight: Array) -> tuple[Array, Array, Array, Array]:
    """Each column's weighted sum, weighted sum of squares, minimum and maximum.

    The sums are of offsets from the first row, to avoid cancellation. ``X`` has shape
    (rows, features), ``weight`` (rows,), and each result (features,).
    """
    origin, low, high = X[0], X[0].copy(), X[0].copy()
    sums, squared_sums = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for i in range(len(X)):
        row, row_weight = X[i], weight[i]
        for j in range(len(row)):
            offset = np.float64(row[j]) - origin[j]
            sums[j] += row_weight * offset
            squared_sums[j] += row_weight * offset * offset
        for j in range(len(row)):
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]
    return sums, squared_sums, low, high


def moments(X: Matrix, weight: Array) -> Moments:
    """The statistics of one block, whose values must be finite."""
    total_weight = float(weight.sum())
    if not total_weight:
        return Moments(0.0, *np.zeros((4, X.shape[1])))
    if sparse.issparse(X):
        X = X.astype(float)
        origin = 0.0
        sums, squared_sums = X.T @ weight, X.multiply(X).T @ weight
        low = np.ravel(X.min(axis=0).toarray())
        high = np.ravel(X.max(axis=0).toarray())
    else:
        origin = X[0]
        sums, squared_sums, low, high = _dense_sums(np.ascontiguousarray(X), weight)
    if not np.isfinite(squared_sums).all():
        require_finite(X)
        raise ValueError("Input X has values too large to square. Scale the features.")
    scatter = np.maximum(squared_sums - sums**2 / total_weight, 0)
    return Moments(total_weight, origin + sums / total_weight, scatter, low, high)


def require_finite(X: Matrix) -> None:
    """Refuse NaN and infinity, naming the column."""
    if np.isfinite(X.data if sparse.issparse(X) else X).all():
        return
    entries = sparse.coo_matrix(X)
    first_bad = np.flatnonzero(~np.isfinite(entries.data))[0]
    kind = "NaN" if np.isnan(entries.data[first_bad]) else "infinity"
    raise ValueError(
        f"Input X contains {kind} in column {entries.col[first_bad]}. Fill it or drop it."
    )


@dataclass(frozen=True)
class Dataset:
    """Rows of finite floats and positive weights, with their totals."""

    rows: Rows
    # The name of each stratum, such as a class label.
    strata: Array
    # The number of rows in each stratum, and their total weight.
    counts: Array
    weights: Array
    columns: Moments
    dtype: np.dtype
    is_sparse: bool
    # The number of stored values: all of them, or the nonzeros of sparse rows.
    n_entries: int
    # One more than the last row position. Rows of zero weight count too.
    n_positions: int
    # The largest weight.
    heaviest: float
    # The sum of the weights' logarithms.
    log_weight: float
    # The column statistics without outlying rows, if a few outliers would dominate ``columns``.
    bulk: Moments | None = None
    # How a file's rows were encoded, so that an estimator can name their original columns.
    source_format: Any = None
    # Rounds synthetic rows to the nearest ones that their source could hold.
    rounding: Callable[[Array], Array] | None = None
    # In an update, the columns' histograms over all rows so far, of which these are only some.
    histograms: tuple[Any, ...] = ()

    @classmethod
    def scan(cls, rows: Rows, strata: Array) -> "Dataset":
        """Check and count the rows in one pass."""
        parts = rows.map(partial(_describe, strata=strata))
        total = next(parts)
        for part in parts:
            total = replace(
                total,
                counts=total.counts + part.counts,
                weights=total.weights + part.weights,
                columns=total.columns.merge(part.columns),
                n_entries=total.n_entries + part.n_entries,
                n_positions=max(total.n_positions, part.n_positions),
                heaviest=max(total.heaviest, part.heaviest),
                log_weight=total.log_weight + part.log_weight,
            )
        return replace(total, rows=rows.derive(_usable))

    @property
    def n_rows(self) -> int:
        """How many rows have a positive weight."""
        return int(self.counts.sum())

    @property
    def n_features(self) -> int:
        """The width of a row."""
        return len(self.columns.mean)

    @property
    def n_bytes(self) -> int:
        """The memory that the rows take when they are all loaded."""
        index_bytes = 4 if self.is_sparse else 0
        # Each row also has a target, a weight and a position, of 8 bytes each.
        return self.n_entries * (self.dtype.itemsize + index_bytes) + 24 * self.n_rows

    @property
    def radius(self) -> float:
        """The root-mean-square distance of a row from the mean."""
        return float(np.sqrt(self.columns.variance.sum()))

    @property
    def typical_weight(self) -> float:
        """The geometric mean of the weights."""
        return float(np.exp(self.log_weight / max(self.n_rows, 1)))

    @property
    def has_uneven_weights(self) -> bool:
        """Whether some rows outweigh the typical one by far."""
        return self.heaviest > UNEVEN_WEIGHTS * self.typical_weight

    def with_even_weights(self) -> "Dataset":
        """The rows with their heaviest weights capped."""
        cap = UNEVEN_WEIGHTS / 10 * self.typical_weight
        return Dataset.scan(self.rows.derive(partial(_capped, cap=cap)), self.strata)

    def with_bulk(self, reach: float) -> "Dataset":
        """A copy whose ``bulk`` describes the rows that have all features within ``reach`` of 0."""
        parts = self.rows.map(partial(_near_moments, reach=reach))
        bulk = reduce(Moments.merge, parts)
        return replace(self, bulk=bulk if bulk.weight else None)

    def scale_gamma(self) -> float:
        """scikit-learn's ``gamma="scale"``: ``1 / (n_features * X.var())``."""
        columns = self.bulk or self.columns
        variance = columns.variance.mean() + columns.mean.var()
        return float(1 / (self.n_features * variance)) if variance else 1.0

    def reweighted(self, factors: Array) -> "Dataset":
        """The rows with each stratum's weights multiplied by its factor."""
        log_factors = np.log(np.where(factors > 0, factors, 1))
        return replace(
            self,
            rows=self.rows.derive(partial(_reweight, factors=factors)),
            counts=self.counts * (factors > 0),
            weights=self.weights * factors,
            heaviest=self.heaviest * float(factors[self.counts > 0].max()),
            log_weight=self.log_weight + float(self.counts @ log_factors),
        )

    def without_empty_strata(self) -> "Dataset":
        """Drop the strata that have no rows, and number the rest consecutively."""
        present = self.counts > 0
        if present.all():
            return self
        return replace(
            self,
            rows=self.rows.derive(partial(_renumber, new_codes=np.cumsum(present) - 1)),
            strata=self.strata[present],
            counts=self.counts[present],
            weights=self.weights[present],
        )

    def merged(self) -> "Dataset":
        """Load the rows and merge duplicates, so that weights and repeats give the same fit."""
        rows = distinct(self.rows.collect())
        merged = Dataset.scan(split(replace(rows, index=np.arange(len(rows)))), self.strata)
        return replace(merged, bulk=self.bulk)

    def sample(
        self, max_rows: int, max_bytes: float, seed: int, least: Array | int = 0
    ) -> "Dataset":
        """A weighted sample in memory, with about ``least`` rows or more of each stratum.

        A data set that is already within both limits is returned as it is.
        """
        share = min(max_rows / self.n_rows, max_bytes / max(self.n_bytes, 1))
        if share >= 1:
            return self
        keep_proba = np.clip((least + _MIN_STRATUM_SAMPLE) / np.maximum(self.counts, 1), share, 1)
        return Dataset.scan(self.rows.sample(keep_proba, seed).gather(), self.strata)


def as_targets(y: Any) -> Array:
    """Regression targets as finite floats, shape (rows, targets)."""
    values = np.asarray(dense(y))
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    try:
        targets = values.astype(float).reshape(len(values), -1 if len(values) else 1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The target y must be numbers ({error}). For classes, use a classifier."
        ) from None
    if not np.isfinite(targets).all():
        kind = "NaN" if np.isnan(targets).any() else "infinity"
        raise ValueError(f"Input y contains {kind}. Drop those rows.")
    return targets


def as_floats(X: Matrix) -> Matrix:
    """The matrix in the narrowest float type that holds its values."""
    return X.astype(np.result_type(X.dtype, np.float32), copy=False)


def _usable(block: Block) -> Block:
    """The rows of positive weight, as floats."""
    if not block.weight.all():
        block = block[block.weight > 0]
    return replace(block, X=as_floats(block.X))


def _capped(block: Block, cap: float) -> Block:
    return replace(block, weight=np.minimum(block.weight, cap))


def _near_moments(block: Block, reach: float) -> Moments:
    """The statistics of the rows whose features are all within ``reach`` of zero."""
    if len(block):
        largest = np.ravel(dense(abs(block.X).max(axis=1)))
        block = block[largest <= reach]
    return moments(block.X, block.weight)


def _renumber(block: Block, new_codes: Array) -> Block:
    return replace(block, y=new_codes[block.y], stratum=new_codes[block.stratum])


def _reweight(block: Block, factors: Array) -> Block:
    return _usable(replace(block, weight=block.weight * factors[block.stratum]))


def _describe(block: Block, strata: Array) -> Dataset:
    """The summary of one block, without its rows."""
    n_positions = int(block.index.max(initial=-1)) + 1
    block = _usable(block)
    X, is_sparse = block.X, sparse.issparse(block.X)
    return Dataset(
        rows=None,  # type: ignore[arg-type]  # The rows stay where they are.
        strata=strata,
        counts=np.bincount(block.stratum, minlength=len(strata)),
        weights=np.bincount(block.stratum, block.weight, len(strata)),
        columns=moments(X, block.weight),
        dtype=X.dtype,
        is_sparse=is_sparse,
        n_entries=X.size,
        n_positions=n_positions,
        heaviest=float(block.weight.max(initial=0)),
        log_weight=float(np.log(block.weight).sum()),
    )
