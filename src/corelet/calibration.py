"""Probabilities by one temperature on the scores, so the likeliest class is the predicted one."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from corelet._types import Array, silent
from corelet.kernels import Expansion
from corelet.losses import decide
from corelet.rows import Block, Dataset, split
from corelet.rows.block import stratified_folds
from corelet.training import Settings, is_exact, train

_FOLDS = 5
_SAMPLE_ROWS = 50_000
# Folds are refitted until they have scored this many rows.
_ENOUGH_ROWS = 3000


def _logits(scores: Array) -> Array:
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def probabilities(scores: Array, sharpness: float) -> Array:
    """The softmax of the scores times ``sharpness``."""
    chances = np.exp(log_softmax(sharpness * _logits(scores), axis=1))
    # Rounding can tie two classes whose scores differ.
    chosen = decide(scores)
    tied = np.flatnonzero(chances.argmax(axis=1) != chosen)
    chances[tied, chosen[tied]] = np.nextafter(chances[tied].max(axis=1), 1)
    return np.asarray(chances)


def fit_sharpness(data: Dataset, settings: Settings, model: Expansion) -> float:
    """The inverse temperature of least log loss, on rows that each refit did not see."""
    sample = data.sample(_SAMPLE_ROWS, settings.memory / 8, settings.seed + 4)
    start = None if is_exact(data, settings) else model
    if start is not None:
        settings = replace(settings, n_core=len(model.basis), diameter=None, refine=False)
    settings = replace(settings, progress=silent)
    return sample.rows.apply(
        partial(_fit_on_folds, classes=data.classes, settings=settings, start=start)
    )


def _fit_on_folds(
    rows: Block, classes: Array, settings: Settings, start: Expansion | None
) -> float:
    folds = stratified_folds(rows, _FOLDS, settings.seed + 5)
    scored, seen = [], []
    for fold in np.unique(folds):
        rest = Dataset.scan(split(rows[folds != fold]), classes)
        if np.count_nonzero(rest.class_counts) < 2:
            continue
        # A refit that lacks a class says nothing about that class's rows.
        seen.append(np.flatnonzero((folds == fold) & (rest.class_counts > 0)[rows.y]))
        scored.append(train(rest, settings, start).expansion.scores(rows.X[seen[-1]]))
        if sum(map(len, seen)) >= _ENOUGH_ROWS:
            break
    if not sum(map(len, seen)):
        return 1.0
    logits, held = _logits(np.vstack(scored)), rows[np.concatenate(seen)]
    # As in Platt's method, slightly soft targets keep separable rows from forcing certainty.
    doubt = 1 / (len(held) + 2)
    targets = (1 - doubt) * np.eye(logits.shape[1])[held.y] + doubt / logits.shape[1]

    def log_loss(log_sharpness: float) -> float:
        log_chances = log_softmax(np.exp(log_sharpness) * logits, axis=1)
        return -float(held.weight @ (targets * log_chances).sum(axis=1))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-6, 8), method="bounded").x))
