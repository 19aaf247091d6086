"""Gather what a model keeps of its training rows."""

from dataclasses import replace
from functools import reduce

import numpy as np

from corelet import __version__, policy
from corelet._types import Array, Matrix
from corelet.inspection.background import matching_weights, summary_of
from corelet.inspection.drift import histograms_of
from corelet.kernels.batches import score_rows
from corelet.model import Model
from corelet.model.reference import Reference
from corelet.rows import Block, Dataset, dense, seeds
from corelet.tables.encoding import Encoding


def _range(block: Block) -> Array:
    if not len(block):
        return np.outer([np.inf, -np.inf], np.ones(block.X.shape[1]))
    return np.array([np.ravel(dense(own(axis=0))) for own in (block.X.min, block.X.max)], float)


def reference_of(
    data: Dataset, encoding: Encoding, facts: dict[str, str]
) -> tuple[Reference, Matrix]:
    """Its histograms and facts, and a uniform sample of the rows, which no seed changes."""
    n_rows = min(policy.COUNTED_SAMPLE, policy.COUNTED_BYTES * data.n_rows / max(data.n_bytes, 1))
    X = data.rows.sample(np.full(len(data.strata), n_rows / data.n_rows), seeds.PROBE).collect().X
    low, high = reduce(
        lambda a, b: np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])]),
        data.rows.map(_range),
    )
    facts = facts | {"Version": f"corelet {__version__}"}
    order = np.random.default_rng(0).permutation(X.shape[0])[: policy.BACKGROUND_SAMPLE]
    return Reference(histograms_of(X, low, high, encoding), facts=facts), X[order]


def with_background(reference: Reference, X: Matrix, encoding: Encoding, n_heads: int) -> Reference:
    """With a summary of these rows, still without its weights."""
    return replace(reference, background=summary_of(X, encoding.layout, n_heads))


def referring(model: Model, reference: Reference | None, X: Matrix) -> Model:
    """The model with the reference, whose background is weighted to score as these rows do."""
    if reference is not None and reference.background is not None:
        mean = score_rows(model, X, None).mean(axis=0)
        weights = matching_weights(score_rows(model, reference.background, None), mean)
        reference = replace(reference, weights=weights)
    return replace(model, reference=reference)
