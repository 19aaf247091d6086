"""Accuracy figures from a confusion matrix."""

from typing import Any

import numpy as np
from scipy.stats import binomtest

from corelet._types import Array
from corelet.estimators.encoded import EncodedModel
from corelet.rows import Block

NO_FIGURES: dict[str, Any] = {
    "accuracy": None,
    "accuracy_interval": None,
    "balanced_accuracy": None,
    "scored_rows": 0,
}


def confusion(truth: Array, guesses: Array, n_classes: int) -> Array:
    """Counts by true class and guess. The last row is for labels that training never saw (-1)."""
    cells = (truth % (n_classes + 1)) * n_classes + guesses
    return np.bincount(cells, minlength=(n_classes + 1) * n_classes).reshape(-1, n_classes)


def model_confusion(model: EncodedModel, block: Block) -> Array:
    """The model's confusion on encoded rows."""
    return confusion(
        block.y, model.model_.output.numbers(model.scores(block.X)), len(model.classes_)
    )


def accuracy_figures(counts: Array) -> dict[str, Any]:
    """Accuracy with its exact 95% interval, and the mean recall of the classes that occur."""
    totals, right = counts.sum(axis=1), np.append(counts.diagonal(), 0)
    n_rows, n_right = int(totals.sum()), int(right.sum())
    return {
        "accuracy": n_right / n_rows,
        "accuracy_interval": list(map(float, binomtest(n_right, n_rows).proportion_ci())),
        "balanced_accuracy": float((right[totals > 0] / totals[totals > 0]).mean()),
        "scored_rows": n_rows,
    }
