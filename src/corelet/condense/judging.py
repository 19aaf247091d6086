"""Fit the real learners on each candidate, and score them on held-out rows."""

from itertools import product
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from corelet.condense.goal import Goal
from corelet.condense.learners import fit_learner
from corelet.rows import Block, parallel_map


def score_candidates(
    entries: dict[str, Block], learners: dict[str, Any], held: Block, goal: Goal
) -> dict[str, dict[str, float]]:
    """Each learner's score of each entry. The last are judged first, until the time is up."""
    names, done = list(entries)[::-1], []
    # Scorers such as "f1" take 1 for the positive label, so two classes go by their numbers.
    by_number = held.y.ndim > 1 or (isinstance(goal.scoring, str) and len(goal.classes) == 2)
    classes = None if by_number else goal.classes

    def score(trial: tuple[str, str]) -> float | None:
        if trial[0] != names[0] and goal.clock.spent() > 1:
            return None
        learner, rows = learners[trial[1]], entries[trial[0]]
        fitted = fit_learner(learner, rows, goal.weighted, goal.seed, classes, goal.present)
        done.append(trial)
        goal.progress("Judging the candidates", len(done), len(names) * len(learners))
        if goal.scoring is None and held.y.ndim == 1:
            return float(held.weight @ (fitted.predict(held.X) == held.y))
        try:
            return fitted.score(get_scorer(goal.scoring or "r2"), held)
        except AttributeError as error:
            if "response_method" not in str(error) and "predict_proba" not in str(error):
                raise
            return np.nan

    trials = list(product(names, learners))
    scores = dict(zip(trials, parallel_map(score, trials), strict=True))
    able = [name for name in learners if scores[names[0], name] is not np.nan]
    if not able:
        raise ValueError(
            f"`scoring` needs probabilities, which {next(iter(learners))} does not give."
        )
    judged = {entry: {name: scores[entry, name] for name in able} for entry in entries}
    return {entry: own for entry, own in judged.items() if None not in own.values()}  # type: ignore[misc]
