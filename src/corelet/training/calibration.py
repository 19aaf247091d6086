"""Probabilities by one temperature on the scores, so the likeliest class is the predicted one."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from corelet import policy
from corelet._types import Array, silent
from corelet.kernels import Basis
from corelet.model import Cells, Machine, Pairs
from corelet.model.outputs import log_chances
from corelet.rows import Block, Dataset, join, seeds, split
from corelet.rows.block import stratified_folds
from corelet.training.settings import Settings, is_exact
from corelet.training.splitting import train

_FOLDS = 5


def held_out_scores(data: Dataset, settings: Settings, machine: Machine) -> Block | None:
    """Rows with, in ``X``, the scores of refits that did not see them. None if too few."""
    sample = data.sample(
        policy.CALIBRATION_ROWS, settings.memory / 8, settings.seed + seeds.CALIBRATION_SAMPLE
    )
    kind = {Cells: "cells", Pairs: "pairs"}.get(type(machine))
    settings, start = replace(settings, split=kind, keep_points=False, progress=silent), None
    n_points = machine.points.shape[0]
    if (
        kind is None
        and not is_exact(data, settings)
        and n_points <= (settings.n_core or policy.MAX_AUTO_POINTS)
    ):
        settings, start = replace(settings, n_core=n_points, diameter=None, refine=False), machine
    return sample.rows.apply(
        partial(_score_folds, classes=data.strata, settings=settings, start=start)
    )


def _score_folds(
    rows: Block, classes: Array, settings: Settings, start: Machine | None
) -> Block | None:
    folds = stratified_folds(rows, _FOLDS, settings.seed + seeds.CALIBRATION_FOLDS)
    scored: list[Block] = []
    for fold in np.unique(folds):
        rest = Dataset.scan(split(rows[folds != fold]), classes)
        if np.count_nonzero(rest.counts) < 2:
            continue
        # A refit that lacks a class says nothing about that class's rows.
        held = rows[(folds == fold) & (rest.counts > 0)[rows.y]]
        scored.append(held.with_rows(train(rest, settings, start).machine.scores(held.X, Basis)))
        if sum(map(len, scored)) >= policy.CALIBRATION_SCORED_ROWS:
            break
    return join(scored) if sum(map(len, scored)) else None


def best_sharpness(scores: Array, held: Block, n_classes: int) -> float:
    """The inverse temperature of least log loss for these scores of held-out rows."""
    # As in Platt's method, slightly soft targets keep separable rows from forcing certainty.
    doubt = 1 / (len(held) + 2)
    targets = (1 - doubt) * (held.y[:, None] == np.arange(n_classes)) + doubt / n_classes

    def log_loss(log_sharpness: float) -> float:
        logs = log_chances(scores, np.exp(log_sharpness))
        return -float(held.weight @ (targets * logs).sum(axis=1))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-6, 8), method="bounded").x))
