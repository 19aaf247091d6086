"""Rows that repeat, exactly or nearly."""

from dataclasses import replace

import numpy as np

from corelet import policy
from corelet._types import Array, Matrix
from corelet.kernels import Basis, Kernel
from corelet.rows import Block, dense
from corelet.rows.block import distinct, row_keys, sorted_by_value
from corelet.validation.folds import Fold, Validation

NEAR_COPIES = (
    "Most held-out rows are near copies of training rows, so the model may be far too sure of new "
    "ones. If rows share a source, such as a patient or a customer, name it with `groups`."
)


def in_fixed_order(rows: Block, validation: Validation) -> tuple[Block, Validation, Array]:
    """A small table in an order that its values fix, numbered so; and the former positions.

    Repeats stay, since new rows will repeat them too. But those that the user's own splits keep
    together are one row of their joint weight.
    """
    if validation.splits is None:
        rows = sorted_by_value(rows)[0]
        rows = as_repeats(rows) if validation.is_random else rows
    else:
        sides = [np.isin(rows.index, part) for split in validation.splits for part in split]
        rows = distinct(rows, np.transpose(sides))
    return replace(rows, index=np.arange(len(rows))), validation.renumbered(rows.index), rows.index


def as_repeats(rows: Block) -> Block:
    """The rows that a table of counts stands for. Other tables come back as they are.

    In one, most of the weight is on equal rows of different targets. Held out whole, each would be
    scored by a model that knew only the other target.
    """
    if (rows.weight % 1).any() or rows.weight.max() == 1:
        return rows
    twins = np.unique(np.array(row_keys(rows.X), object), return_inverse=True)[1]
    if np.average(np.bincount(twins)[twins] > 1, weights=rows.weight) <= 0.5:
        return rows
    counts = np.ceil(rows.weight * min(policy.COUNTED_ROWS / rows.weight.sum(), 1)).astype(int)
    return replace(rows, weight=rows.weight / counts)[np.repeat(np.arange(len(rows)), counts)]


def has_near_copies(X: Matrix, fold: Fold) -> bool:
    """Whether most held-out rows have a few neighbours that are far nearer than all the others."""
    X = dense(X)
    scale = X[:: -(-len(X) // 1000)].std(axis=0)
    asked = fold.held[:: -(-len(fold.held) // policy.COPY_PROBES)]
    if (n_near := min(len(fold.train) // 10, policy.MOST_COPIES_SEEN)) < 10:
        return False
    # Columns of a few values would make clusters of any table.
    varied = np.flatnonzero([len(np.unique(x)) > len(asked) / 4 for x in X[asked].T])
    if len(varied) < 2:
        return False
    X = X[:, varied] / np.maximum(scale[varied], 1e-30)
    squared = Basis(Kernel(), X[asked], np.float64).distances(X)[fold.train].T
    squared[squared < 1e-9] = np.inf  # Exact repeats are as the data has them.
    near = np.sort(np.partition(squared, n_near)[:, : n_near + 1])
    jumps = np.sqrt(np.where(np.isfinite(near[:, 1:]), near[:, 1:], 0) / near[:, :-1])
    is_copy = (jumps[:, 0] > policy.LONE_COPY_JUMP) | (jumps[:, 1:] > policy.COPY_JUMP).any(axis=1)
    return bool(is_copy.mean() > policy.COPY_SHARE)
