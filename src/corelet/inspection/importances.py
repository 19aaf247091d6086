"""How much each column matters to a model's scores."""

import numpy as np
from scipy import sparse

from corelet._types import Array, Matrix
from corelet.inputs.format import InputFormat
from corelet.kernels.batches import score_rows
from corelet.model import Model
from corelet.rows import stack

_IMPORTANCE_SCORES, _MOST_STEPS = 2000, 64


def mixed(own: Matrix, other: Matrix, use_other: Array) -> Matrix:
    """The rows with some features taken from other rows."""
    if not sparse.issparse(own):
        return np.where(use_other, other, own)
    return sparse.csr_matrix(own.multiply(~use_other) + other.multiply(use_other))


def importances(model: Model, groups: Array, X: Matrix) -> Array:
    """Each group's share of how far the scores move when its features come from other rows."""
    rng, n_groups = np.random.default_rng(0), groups.max() + 1
    X = X[rng.permutation(X.shape[0])[: np.clip(_IMPORTANCE_SCORES // n_groups, 30, 300)]]
    scores, others = score_rows(model, X, None), X[np.roll(np.arange(X.shape[0]), 1)]
    # Very many groups are swapped a tenth at a time, which tells them apart only roughly.
    swaps = (
        np.eye(n_groups, dtype=bool)
        if n_groups <= 3 * _MOST_STEPS
        else rng.random((_MOST_STEPS, n_groups)) < 0.1
    )
    swapped = stack([mixed(X, others, swap[groups]) for swap in swaps])
    moves = np.abs(
        score_rows(model, swapped, None).reshape(len(swaps), *scores.shape) - scores
    ).mean(axis=(1, 2))
    shares = moves @ swaps / np.maximum(swaps.sum(axis=0), 1)
    if len(swaps) < n_groups:
        shares = np.maximum(shares - moves.mean(), 0) * (
            np.ravel(abs(X - others).sum(axis=0)) @ members(groups) > 0
        )
    return np.asarray(shares / shares.sum() if shares.any() else shares)


def members(groups: Array) -> Matrix:
    """Shape (features, groups), with a 1 for each feature's own."""
    return sparse.csr_matrix((np.ones(len(groups)), (np.arange(len(groups)), groups)))


def by_input_column(shares: Array, expected: InputFormat) -> Array:
    """The shares of the used columns, with a zero for each other column but the label."""
    if not expected.names:
        return shares
    own = dict(zip(expected.encoding.names, shares, strict=True))
    return np.array([own.get(name, 0.0) for name in expected.names if name != expected.label])
