"""Gather what a model keeps of its training rows: histograms for drift, and a background."""

from dataclasses import replace

import numpy as np

from corelet import __version__
from corelet._types import Array, Matrix
from corelet.core.blurring import distinct_rows
from corelet.core.kernels.batches import score_rows
from corelet.core.rows import Block, Dataset, dense, seeds
from corelet.data.kept_rows import KeptRows, moved_features
from corelet.data.signals.encoding import SignalEncoding
from corelet.data.tables.encoding import Encoding
from corelet.estimators.inspection.background import matching_weights, neighbourhood_means
from corelet.estimators.inspection.drift import Drift, histograms_of, widened
from corelet.model import Model
from corelet.model.reference import Histogram, Reference

# The background's groups of neighbours are found among at most this many rows.
BACKGROUND_SAMPLE = 2000
# The size of the sample that the histograms count.
COUNTED_SAMPLE = 10_000
# The most bytes that this sample may take.
COUNTED_BYTES = 20_000_000
# A signal's medians and importances are those of at most this many windows, as each is slow.
_SAMPLED_WINDOWS = 64


def reference_of(
    data: Dataset,
    encoding: Encoding,
    facts: dict[str, str],
    n_heads: int = 0,
    factors: Array | None = None,
) -> tuple[Reference, Matrix]:
    """Return the reference, and an unweighted sample that stands for the training rows.

    Rows count by their weights, times their strata's ``factors``. There is a background only if
    ``n_heads``, the number of scores to explain, is positive. The model's seed plays no part.
    """
    n_sampled = min(COUNTED_SAMPLE, COUNTED_BYTES * data.n_rows / max(data.n_bytes, 1))
    probabilities = np.full(len(data.strata), n_sampled / data.n_rows)
    rows = data.rows.sample(probabilities, seeds.stream(0, "probe")).collect()

    # Systematic resampling turns the weights into repeats.
    weights = rows.weight * (1 if factors is None else factors[rows.stratum])
    cumulative = np.cumsum(weights)
    resampled = np.searchsorted(
        cumulative, (np.arange(len(rows)) + 0.5) * cumulative[-1] / len(rows)
    )

    histograms = data.histograms or histograms_of(rows.X[resampled], *_ranges(data), encoding)

    sample = np.random.default_rng(0).permutation(resampled)[:BACKGROUND_SAMPLE]
    background = background_weights = None
    if isinstance(encoding, SignalEncoding):
        # A mean of windows would blur their oscillations away, so they are compared with a still
        # one, which holds each channel at its median.
        medians = np.median(rows.X[sample[:_SAMPLED_WINDOWS]].reshape(-1, *encoding.shape), (0, 2))
        background = np.repeat(np.rint(medians), encoding.shape[1])[None].astype(np.float32)
        background_weights, sample = np.ones(1, np.float32), sample[:_SAMPLED_WINDOWS]
    elif n_heads:
        # Repeats are dropped, or one row could fill a whole group and be revealed as its mean.
        distinct = distinct_rows(rows.X[np.unique(sample)])
        background = neighbourhood_means(distinct, encoding.layout, n_heads)
    facts = facts | {"Version": f"corelet {__version__}"}
    return Reference(histograms, background, background_weights, facts), rows.X[sample]


def updated_histograms(
    model: Model, kept: KeptRows, data: Dataset, old_encoding: Encoding, encoding: Encoding
) -> tuple[Histogram, ...]:
    """Count the rows that follow the ``kept`` ones in ``data`` into the model's histograms.

    Core points that stand in for earlier rows are not distributed like them, so counting those
    anew would show drift where there is none. Returns none if the kept rows tell as much.
    """
    histograms = model.reference.histograms if model.reference else ()
    n_counted = int(histograms[0].counts.sum()) if histograms else 0
    if n_counted <= len(kept.y):
        return ()
    moved, ranges = moved_features(old_encoding, encoding), _ranges(data)
    histograms = tuple(
        widened(old._replace(features=moved[old.features]), *ranges) for old in histograms
    )
    # Old and new rows are counted at one rate for each unit of their weight.
    old_rate, total_weight = n_counted / kept.weight.sum(), data.weights.sum()
    rate = min(old_rate, COUNTED_SAMPLE / total_weight)
    seed = seeds.stream(0, "probe", int(total_weight))

    def sampled(block: Block) -> Matrix:
        is_new = block.index >= len(kept.y)
        return block.thin(is_new * rate * block.weight, seed).X

    counter = Drift(histograms, encoding)
    for X in data.rows.map(sampled):
        counter.add(X)
    return counter.merged(rate / old_rate)


def referring(model: Model, reference: Reference | None, X: Matrix) -> Model:
    """Attach the reference to the model, with its background weighted to the mean score of X."""
    if reference is not None and reference.background is not None and reference.weights is None:
        mean_score = score_rows(model, X, None).mean(axis=0)
        background_scores = score_rows(model, reference.background, None)
        reference = replace(reference, weights=matching_weights(background_scores, mean_score))
    return replace(model, reference=reference)


def _ranges(data: Dataset) -> tuple[Array, Array]:
    """Return each feature's minimum and maximum over all rows."""
    block_ranges = np.array(list(data.rows.map(_feature_ranges)))
    return block_ranges[:, 0].min(axis=0), block_ranges[:, 1].max(axis=0)


def _feature_ranges(block: Block) -> Array:
    """Return each feature's minimum and maximum, in shape (2, n_features)."""
    if not len(block):
        return np.outer([np.inf, -np.inf], np.ones(block.X.shape[1]))
    lows = np.ravel(dense(block.X.min(axis=0)))
    highs = np.ravel(dense(block.X.max(axis=0)))
    return np.array([lows, highs], float)
