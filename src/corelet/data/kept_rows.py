"""Learn from new rows without forgetting old ones, of which a weighted sample is kept."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from corelet import limits
from corelet._types import Array, Matrix
from corelet.core.kernels.batches import score_rows
from corelet.core.problem.tasks import lead
from corelet.core.rows import Block, Dataset, Rows, join, seeds, split
from corelet.core.rows.block import capped_probabilities
from corelet.core.rows.memory import memory_budget
from corelet.data.policy import AUTO_LEVELS, PILOT_ROWS
from corelet.data.tables.columns import Category
from corelet.data.tables.encoding import Encoding
from corelet.data.tables.table_encoding import TableEncoding
from corelet.data.tables.vocabulary import key_of
from corelet.model import Classes, Expansion, Kernel, Linked, Mapped, Model, Trees
from corelet.model.basis import stack
from corelet.model.encodings import Encodings
from corelet.model.maps import CurvedMap
from corelet.model.parts import leaves
from corelet.model.schema import Fields, matrix_fields, read_matrix, require

# A model that can be updated keeps about this many rows.
KEPT_ROWS = 8000
# With many classes it keeps this many for each, if that is more.
KEPT_PER_CLASS = 400
# A row far on the right side of the boundary is this likely to be kept, relative to a hard one.
EASY_SHARE = 0.05
# However easy a rare class is, about this many of its rows are kept.
_MIN_PER_CLASS = 10


@dataclass(frozen=True)
class KeptRows:
    """A weighted sample of real, encoded rows, which stands for all the rows seen so far.

    Attributes
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The rows' features.
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        Each row's class as an index into ``labels``, or its targets.
    weight : ndarray of shape (n_rows,)
        The weight of the rows that each one stands for.
    labels : ndarray of shape (n_classes,) or None
        The classes, or None for numeric targets.
    """

    X: Matrix
    y: Array
    weight: Array
    labels: Array | None

    def block(self, labels: Array | None, start: int = 0) -> Block:
        """The rows with positions from ``start`` on, and classes as indices into ``labels``."""
        positions = start + np.arange(len(self.y))
        if labels is None or self.labels is None:
            return Block.of_numbers(self.X, self.y, self.weight, positions)
        index_of = {label: index for index, label in enumerate(labels.tolist())}
        new_indices = np.array([index_of[label] for label in self.labels.tolist()])
        return Block.of_classes(self.X, new_indices[self.y], self.weight, positions)


def kept_fields(kept: KeptRows) -> Fields:
    """The kept rows' part of the model file."""
    labels = None if kept.labels is None else kept.labels.tolist()
    fields = {
        "kept": {"width": kept.X.shape[1], "labels": labels},
        "kept.y": kept.y,
        "kept.weight": kept.weight,
    }
    return fields | matrix_fields("kept.X", kept.X)


def read_kept(fields: Fields) -> KeptRows:
    """The rows that ``kept_fields`` describes."""
    X = read_matrix(fields, "kept.X", fields["kept"]["width"])
    y, weight, labels = fields["kept.y"], fields["kept.weight"], fields["kept"]["labels"]
    require(X.shape[0] == len(y) == len(weight) and (weight > 0).all(), "its kept rows are")
    return KeptRows(X, y, weight, None if labels is None else np.array(labels))


def _importance(block: Block, model: Model) -> Array:
    """How much each row matters: its clipped hinge loss, or 1 for a numeric target."""
    if not isinstance(model.output, Classes):
        return np.ones(len(block))
    margins = lead(score_rows(model, block.X, None), block.y)
    return np.asarray(np.clip(1 - margins, 0, 1) + EASY_SHARE)


def keep_rows(data: Dataset, model: Model, seed: int) -> KeptRows:
    """Choose the rows to keep, by importance sampling: hard rows are likelier, and weigh less."""
    pilot = data.sample(PILOT_ROWS, memory_budget(None) / 4, seeds.stream(seed, "pilot"))
    rows = pilot.rows.collect()
    n_for_classes = min(KEPT_PER_CLASS * len(data.strata), PILOT_ROWS // 4)
    n_kept = max(KEPT_ROWS, n_for_classes)
    if len(rows) > n_kept:
        probabilities = capped_probabilities(rows.weight * _importance(rows, model), n_kept)
        class_sizes = np.bincount(rows.stratum)[rows.stratum]
        probabilities = np.maximum(probabilities, _MIN_PER_CLASS / class_sizes)
        # The total weight grows with each update, so each draws different random numbers.
        total_weight = int(data.weights.sum())
        rows = rows.thin(probabilities, seeds.stream(seed, "kept rows", total_weight))
    labels = data.strata if rows.y.ndim == 1 else None
    return KeptRows(rows.X, rows.y, rows.weight, labels)


def core_points_as_rows(estimator: Any) -> KeptRows:
    """A substitute for a model that kept no rows: its core points, labelled by the model."""
    model, points = estimator.model_, estimator.core_points_
    machine = model.machine.machine if isinstance(model.machine, Linked) else model.machine
    if isinstance(machine, Mapped) and not isinstance(machine.map, CurvedMap | Encodings):
        raise ValueError("A model of text or pictures can go on only if partial_fit began it.")
    if model.detector is not None:  # Its points would pass for the only familiar rows.
        raise ValueError("A model with `unknown_rate` can go on only if partial_fit began it.")
    has_trees = any(isinstance(leaf, Trees) for leaf in leaves(machine))
    if has_trees and model.reference is not None and model.reference.background is not None:
        points = stack([points, model.reference.background])  # Trees have no points of their own.
    warnings.warn(
        "This model kept no rows, so its core points stand in for them, which forgets more. "
        "To keep rows, use partial_fit from the start.",
        stacklevel=4,
    )
    scores = score_rows(model, points, None)
    n_points = points.shape[0]
    weight = np.full(n_points, estimator.n_rows_ / n_points)
    if isinstance(model.output, Classes):
        return KeptRows(points, model.output.numbers(scores), weight, model.output.labels)
    return KeptRows(points, scores, weight, None)


def join_with_kept(kept: KeptRows | None, new: KeptRows, classes: Any = None) -> Dataset:
    """The kept rows and then the new ones, with the classes of both and any further ``classes``."""
    labels = None
    if new.labels is not None:
        labels = _union_of_labels(None if kept is None else kept.labels, new.labels, classes)
    blocks = []
    if kept is not None:
        if kept.y.shape[1:] != new.y.shape[1:]:
            raise ValueError("The new rows must have as many targets as the earlier ones had.")
        blocks.append(kept.block(labels))
    blocks.append(new.block(labels, start=0 if kept is None else len(kept.y)))
    rows: Rows = split(join(blocks))
    return Dataset.scan(rows, np.zeros(1, int) if labels is None else labels)


def _union_of_labels(*label_sets: Any) -> Array:
    """The sorted labels of all the sets that are not None."""
    arrays = [np.asarray(labels) for labels in label_sets if labels is not None]
    is_text = [labels.dtype.kind in "OSU" for labels in arrays]
    if any(is_text) and not all(is_text):
        raise ValueError("The labels must be all numbers or all text, as the earlier ones were.")
    return np.unique(np.concatenate(arrays))


def one_class_so_far(data: Dataset) -> Model:
    """The constant model, for rows in which only one of the classes has occurred yet."""
    intercepts = np.where(data.counts > 0, 1.0, -1.0)
    if len(data.strata) == 2:  # Two classes share one score, which is that of the second.
        intercepts = intercepts[1:]
    # One core point with a coefficient of 0, so that only the intercepts count.
    points = np.zeros((1, data.n_features))
    coefficients = np.column_stack([np.zeros_like(intercepts), intercepts])
    return Model(Expansion(Kernel(), points, coefficients, "float64"), Classes(data.strata, 2.0))


def count_categories(encoding: TableEncoding, table: Mapping[str, Any]) -> dict[str, Counter[str]]:
    """How often each value occurs in each of the table's categorical columns."""
    from corelet.data.tables.series import count_spellings

    cells = encoding.select(table)
    return {
        column.name: count_spellings(cells[column.name])
        for column in encoding.columns
        if column.role == "category"
    }


def with_new_levels(
    encoding: TableEncoding, counts: Mapping[str, Counter[str]], kept: KeptRows
) -> tuple[TableEncoding, KeptRows]:
    """Add the new levels in ``counts`` to the encoding, and widen the kept rows to match."""
    columns = tuple(
        _extend_levels(column, counts[column.name]) if isinstance(column, Category) else column
        for column in encoding.columns
    )
    widened = replace(encoding, columns=columns)
    n_old = encoding.n_features
    old_to_new = sparse.csr_matrix(
        (np.ones(n_old, kept.X.dtype), (np.arange(n_old), moved_features(encoding, widened))),
        shape=(n_old, widened.n_features),
    )
    return widened, replace(kept, X=kept.X @ old_to_new)


def moved_features(encoding: Encoding, widened: Encoding) -> Array:
    """Each feature's index after the encoding has taken in new levels."""
    if not isinstance(encoding, TableEncoding) or not isinstance(widened, TableEncoding):
        return np.arange(encoding.n_features)
    # New levels come last in their column, so its old features are the first of its new span.
    pairs = zip(encoding.columns, widened.spans(), strict=True)
    return np.concatenate([span.start + np.arange(old.width) for old, (_, span) in pairs])


def _extend_levels(column: Category, counts: Counter[str]) -> Category:
    """The column with the levels that it lacks, the commonest first."""
    # Spellings such as "Paris" and "paris" are one level, which takes the commonest of them.
    spellings: dict[Any, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(key_of(text), text)
    new_levels = [text for text in spellings.values() if column.vocabulary.code(text) < 0]
    # A column that was cut to its commonest levels does not take in the rare ones now.
    room = 0 if column.width == AUTO_LEVELS else limits.MAX_CATEGORIES - column.width
    return Category(column.name, (*column.levels, *new_levels[:room]))
