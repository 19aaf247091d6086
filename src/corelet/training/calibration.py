"""Probabilities by one temperature on the scores, so the likeliest class is the predicted one."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from corelet import policy
from corelet._types import Array, silent
from corelet.kernels import Basis
from corelet.model import Expansion
from corelet.model.outputs import log_chances
from corelet.rows import Block, Dataset, seeds, split
from corelet.rows.block import stratified_folds
from corelet.training.settings import Settings, is_exact
from corelet.training.stages import train

_FOLDS = 5


def fit_sharpness(data: Dataset, settings: Settings, model: Expansion) -> float:
    """The inverse temperature of least log loss, on rows that each refit did not see."""
    sample = data.sample(
        policy.CALIBRATION_ROWS, settings.memory / 8, settings.seed + seeds.CALIBRATION_SAMPLE
    )
    start = None if is_exact(data, settings) else model
    if start is not None:
        settings = replace(settings, n_core=model.points.shape[0], diameter=None, refine=False)
    settings = replace(settings, progress=silent)
    return sample.rows.apply(
        partial(_fit_on_folds, classes=data.strata, settings=settings, start=start)
    )


def _fit_on_folds(
    rows: Block, classes: Array, settings: Settings, start: Expansion | None
) -> float:
    folds = stratified_folds(rows, _FOLDS, settings.seed + seeds.CALIBRATION_FOLDS)
    scored, seen = [], []
    for fold in np.unique(folds):
        rest = Dataset.scan(split(rows[folds != fold]), classes)
        if np.count_nonzero(rest.counts) < 2:
            continue
        # A refit that lacks a class says nothing about that class's rows.
        seen.append(np.flatnonzero((folds == fold) & (rest.counts > 0)[rows.y]))
        scored.append(train(rest, settings, start).expansion.scores(rows.X[seen[-1]], Basis))
        if sum(map(len, seen)) >= policy.CALIBRATION_SCORED_ROWS:
            break
    if not sum(map(len, seen)):
        return 1.0
    scores, held = np.vstack(scored), rows[np.concatenate(seen)]
    # As in Platt's method, slightly soft targets keep separable rows from forcing certainty.
    doubt = 1 / (len(held) + 2)
    targets = (1 - doubt) * np.eye(len(classes))[held.y] + doubt / len(classes)

    def log_loss(log_sharpness: float) -> float:
        logs = log_chances(scores, np.exp(log_sharpness))
        return -float(held.weight @ (targets * logs).sum(axis=1))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-6, 8), method="bounded").x))
