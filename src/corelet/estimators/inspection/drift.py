"""Drift: how far each column of new rows has moved from the training rows.

Training stores a histogram for each column: quantile bins for a numeric one, and the common levels
for a category. New rows are counted in the same bins. The population stability index (PSI) compares
the two, less the value that sampling noise alone would give. A column gets a notice if it leaves
its training range, is missing far more often, or has an index that is both large and significant.
"""

from collections.abc import Iterator

import numpy as np

from corelet._types import Array, Matrix
from corelet.core.policy import GUESS_ROWS
from corelet.core.rows import dense
from corelet.data.inputs.format import InputFormat
from corelet.data.policy import FEW_LEVELS
from corelet.data.signals.encoding import SignalEncoding
from corelet.data.tables.columns import Number
from corelet.data.tables.encoding import Encoding
from corelet.data.tables.table_encoding import TableEncoding
from corelet.estimators.policy import BACKGROUND_MEMBERS, DRIFTED, LEAST_STRAY_ROWS
from corelet.model import Model
from corelet.model.reference import Histogram

# The most bins of a numeric column.
DRIFT_BINS = 10
# The most levels of a category that are counted separately.
DRIFT_LEVELS = 15
# A small sample gets fewer bins, so that each holds about this many rows or more.
DRIFT_BIN_ROWS = 80
# A model with more columns than this keeps no histograms.
MOST_COUNTED_COLUMNS = 2000
# The fewest new rows on which the stability index can lead to a notice.
LEAST_DRIFT_ROWS = 100
# The index must be at least this many times what chance gives.
DRIFT_MARGIN = 3
# Rows that are out of range, or newly missing, get a notice from this share on.
STRAY_SHARE = 0.2
# The chance of a false notice for one column.
_FALSE_ALARMS = 1e-5
# Without drift, the share of new rows outside the range of n training rows exceeds this number over
# n with about that chance.
_OUTSIDE_ROWS = 14
# Values are clipped to this, so that they fit float32.
_LARGEST = 3e38

# Positions in a numeric column's counts.
_MISSING = 0
_BELOW = 1
_ABOVE = -1
_PRESENT = slice(1, None)


def histograms_of(
    X: Matrix, lows: Array, highs: Array, encoding: Encoding
) -> tuple[Histogram, ...]:
    """Return the training rows' histograms. Text and cycles have none, and each tag has one.

    X is a sample of shape (n_rows, n_features). ``lows`` and ``highs``, of shape (n_features,), are
    the ranges over all training rows.
    """
    if len(encoding.names) > MOST_COUNTED_COLUMNS:
        return ()
    n_bins = int(np.clip(X.shape[0] // DRIFT_BIN_ROWS, 4, DRIFT_BINS))
    fills = _fill_values(encoding, X)
    no_edges = np.empty(0)

    def histogram(features: Array, edges: Array) -> Histogram:
        return Histogram(features, edges, _count(X, features, edges, fills))

    histograms = []
    for kind, features in _column_features(encoding):
        if kind == "number":
            values = np.sort(np.ravel(dense(X[:, features])))
            present = values[values != fills[features]]
            edges = _bin_edges(present, lows[features[0]], highs[features[0]], n_bins)
            histograms.append(histogram(features, edges))
        elif kind == "category":
            histograms.append(histogram(_common_levels(X, features, n_bins), no_edges))
        elif kind == "tags":
            for tag in _common_levels(X, features, n_bins)[:, None]:
                histograms.append(histogram(tag, no_edges))
    return tuple(histograms)


def _column_features(encoding: Encoding) -> Iterator[tuple[str, Array]]:
    """Yield each column's kind and its features."""
    if not isinstance(encoding, TableEncoding):
        features = np.arange(encoding.n_features)
        if isinstance(encoding, SignalEncoding):  # A channel's middle sample stands for it.
            features = features.reshape(encoding.shape)[:, encoding.shape[1] // 2]
        for feature in features[:, None]:
            yield "number", feature
        return
    for column, span in encoding.spans():
        kind = "number" if isinstance(column, Number) else column.kind
        yield kind, np.arange(span.start, span.stop)


def _fill_values(encoding: Encoding, X: Matrix) -> Array:
    """Return what a missing value is encoded as, in shape (n_features,)."""
    if isinstance(encoding, TableEncoding):
        return encoding.scaling.fill.astype(X.dtype)
    return np.full(X.shape[1], np.nan)


def _common_levels(X: Matrix, features: Array, n_bins: int) -> Array:
    """Return the one-hot features that are common enough to count, the commonest first."""
    counts = np.ravel(np.asarray(X[:, features].sum(axis=0)))
    commonest = np.argsort(-counts, kind="stable")[: min(DRIFT_LEVELS, 2 * n_bins)]
    is_common = counts[commonest] >= min(BACKGROUND_MEMBERS, counts.max())
    return np.asarray(features[commonest[is_common]])


def _bin_edges(sorted_values: Array, low: float, high: float, n_bins: int) -> Array:
    """Return the range's ends, with quantile cuts that lie halfway between distinct values.

    A value that spans several quantiles gets a cut on both sides, and so a bin to itself.
    """
    distinct = np.unique(sorted_values).astype(float)
    cuts = np.empty(0)
    if len(distinct) > 1:
        quantiles = sorted_values[np.arange(1, n_bins) * len(sorted_values) // n_bins]
        above, repeats = np.unique(np.searchsorted(distinct, quantiles), return_counts=True)
        above = np.union1d(above, above[repeats > 1] + 1).clip(1, len(distinct) - 1)
        cuts = (distinct[above - 1] + distinct[above]) / 2
    return _edges_around(cuts, low, high)


def _edges_around(cuts: Array, low: float, high: float) -> Array:
    slack = 1e-6 * max(abs(low), abs(high), 1e-30)
    edges = np.r_[low - slack, cuts, high + slack].clip(-_LARGEST, _LARGEST)
    return np.unique(edges.astype(np.float32))


def widened(histogram: Histogram, lows: Array, highs: Array) -> Histogram:
    """Return the histogram with outer bins that reach these ranges, of shape (n_features,)."""
    if not len(histogram.edges):
        return histogram
    feature, edges = histogram.features[0], histogram.edges.copy()
    low, high = _edges_around(np.empty(0), lows[feature], highs[feature])
    edges[[0, -1]] = min(edges[0], low), max(edges[-1], high)
    return histogram._replace(edges=edges)


def _count(X: Matrix, features: Array, edges: Array, fills: Array) -> Array:
    """Count the rows as ``Histogram`` lays out. A category has no ``edges``."""
    cells = dense(X[:, features])
    if not len(edges):
        level_counts = np.count_nonzero(cells, axis=0)
        return np.asarray(np.r_[len(cells) - level_counts.sum(), level_counts])
    values = cells[:, 0].clip(-_LARGEST, _LARGEST)
    is_filled_in = values.astype(np.float32) == np.float32(fills[features[0]])
    present = np.sort(values[np.isfinite(cells[:, 0]) & ~is_filled_in])
    bin_counts = np.diff(np.r_[0, present.searchsorted(edges), len(present)])
    return np.asarray(np.r_[len(values) - len(present), bin_counts])


def _stability_index(old: Array, new: Array) -> tuple[float, float]:
    """Return the PSI of two histograms' counts less its expected noise, and that noise."""
    old = old.astype(float)
    n_old, n_new = max(old.sum(), 1), max(new.sum(), 1)
    is_seen = old + new > 0
    # Both get the same smoothing in every bin, or an empty bin would make the index infinite.
    smoothing = 0.5 / min(n_old, n_new)
    old_shares = old[is_seen] / n_old + smoothing
    new_shares = new[is_seen] / n_new + smoothing
    index = float((old_shares - new_shares) @ np.log(old_shares / new_shares))
    noise = float((np.count_nonzero(old) - 1) * (1 / n_old + 1 / n_new))
    return max(index - noise, 0.0), noise


def _has_drifted(old: Array, new: Array) -> bool:
    """Whether the index is large and significant. Without drift it is a scaled chi-square."""
    index, noise = _stability_index(old, new)
    if index <= max(DRIFTED, DRIFT_MARGIN * noise):
        return False
    from scipy.special import chdtri

    degrees_of_freedom = max(np.count_nonzero(old) - 1, 1)
    return bool(index > noise * chdtri(degrees_of_freedom, _FALSE_ALARMS) / degrees_of_freedom)


class Drift:
    """Counts new rows in the training rows' histograms, block by block."""

    def __init__(self, histograms: tuple[Histogram, ...], encoding: Encoding) -> None:
        self.n_rows = 0
        self._histograms = histograms
        self._encoding = encoding
        self._counts = [np.zeros(len(histogram.counts), int) for histogram in histograms]
        self._names: list[str] = []
        if histograms:
            columns, names = encoding.layout.columns, encoding.names
            self._names = [names[columns[histogram.features[0]]] for histogram in histograms]

    @classmethod
    def of(cls, model: Model, expected: InputFormat) -> "Drift":
        """Return a counter for the model. It finds nothing if the model keeps no histograms."""
        return cls(model.reference.histograms if model.reference else (), expected.encoding)

    def add(self, X: Matrix) -> "Drift":
        """Count some encoded rows."""
        self.n_rows += X.shape[0]
        fills = _fill_values(self._encoding, X) if self._histograms else np.empty(0)
        for counts, histogram in zip(self._counts, self._histograms, strict=True):
            counts += _count(X, histogram.features, histogram.edges, fills)
        return self

    def merged(self, old_factor: float) -> tuple[Histogram, ...]:
        """Return histograms of the new rows and the old ones, whose counts take this factor."""
        return tuple(
            old._replace(counts=np.rint(old_factor * old.counts).astype(int) + new)
            for _, old, new in self._comparisons()
        )

    def indices(self) -> dict[str, float]:
        """Return each column's stability index. A column of tags gets that of its worst tag."""
        indices: dict[str, float] = {}
        for name, histogram, new in self._comparisons():
            index, _ = _stability_index(histogram.counts, new)
            indices[name] = max(index, indices.get(name, 0.0))
        return indices

    def notices(self) -> list[str]:
        """Return a sentence for each column that is out of range, newly missing, or has drifted."""
        by_column: dict[str, str] = {}
        for name, histogram, new in self._comparisons():
            if finding := self._finding(histogram, new):
                by_column.setdefault(name, f"Column {name!r} {finding}. The answers may be poor.")
        notices = list(by_column.values())
        n_more = len(notices) - FEW_LEVELS
        if n_more > 0:
            notices[FEW_LEVELS:] = [f"{n_more:,} more columns have moved since training."]
        return notices

    def _comparisons(self) -> Iterator[tuple[str, Histogram, Array]]:
        """Yield a column's name, a training histogram of it, and the new rows' counts."""
        return zip(self._names, self._histograms, self._counts, strict=True)

    def _finding(self, histogram: Histogram, new: Array) -> str | None:
        """Say what has happened to a column, if anything has."""
        old = histogram.counts
        has_drifted = self.n_rows >= LEAST_DRIFT_ROWS and _has_drifted(old, new)
        if len(histogram.edges):
            least_share = np.clip(_OUTSIDE_ROWS / old.sum(), STRAY_SHARE, 0.95)
            least_rows = max(LEAST_STRAY_ROWS, least_share * self.n_rows)
            of_rows = f"of {self.n_rows:,} rows"
            n_outside = new[_BELOW] + new[_ABOVE]
            if n_outside >= least_rows:
                return f"lies outside its training range in {n_outside:,} {of_rows}"

            usual_share = old[_MISSING] / old.sum()
            excess_missing = new[_MISSING] - 2 * usual_share * self.n_rows
            is_only_missing = (
                has_drifted
                and excess_missing > 0
                and not _has_drifted(old[_PRESENT], new[_PRESENT])
            )
            if excess_missing >= least_rows or is_only_missing:
                return (
                    f"is empty in {new[_MISSING]:,} {of_rows}, and was in {usual_share:.0%} in "
                    "training"
                )
        if has_drifted:
            index, _ = _stability_index(old, new)
            return f"has moved far since training, with a stability index of {index:.2f}"
        return None


def drift_of(model: Model, expected: InputFormat, X: Matrix) -> Drift:
    """Count these encoded rows, or raise a ValueError if the model keeps no histograms."""
    if model.reference is None or not model.reference.histograms:
        raise ValueError(
            "This model keeps no counts of its training rows: it is from an older release, has too "
            "many columns or text alone, or had too small a `max_size`."
        )
    return Drift.of(model, expected).add(X)


def drift_notices(model: Model, expected: InputFormat, X: Matrix) -> list[str]:
    """Return the notices for these rows. All are counted only if a sample of them gives one."""
    if model.reference is None or not model.reference.histograms:
        return []
    if X.shape[0] > GUESS_ROWS:
        sample = X[np.random.default_rng(0).integers(X.shape[0], size=GUESS_ROWS)]
        if not drift_of(model, expected, sample).notices():
            return []
    return drift_of(model, expected, X).notices()
