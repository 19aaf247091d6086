"""Make candidate condensed sets, and let the real learners choose among them on held-out rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from corelet import policy
from corelet._types import Array, Matrix, Progress
from corelet.condense.candidates import Candidates
from corelet.condense.domain import Domain
from corelet.condense.learned import RowProblem, learn_rows
from corelet.condense.learners import fit_predict, learners_for
from corelet.cover.kmeans import share_out
from corelet.rows import Block, Dataset, dense, parallel_map, seeds, split, stack

_EXTRA_DRAWS = 4
# Synthetic rows are made densely, so their table must stay under this many entries.
_MAX_ENTRIES = 4e6


@dataclass(frozen=True)
class Goal:
    """What to condense to, and for whom."""

    budget: Array
    classes: Array
    target: Any
    domain: Domain
    real_only: bool
    weighted: bool
    present: Callable[[Matrix], Any]
    memory: int
    seed: int
    progress: Progress


@dataclass(frozen=True)
class Outcome:
    """The winning rows, whose ``index`` is -1 where they are synthetic, and every score."""

    rows: Block
    winner: str
    scores: dict[str, dict[str, float]]
    # The proxies' loss at each step, for the candidates that were learned.
    losses: dict[str, Array]


def choose_rows(pool: Block, goal: Goal) -> Outcome:
    """Condense the rows; a class with no more rows than its budget keeps them."""
    n_classes = len(goal.classes)
    counts = np.bincount(pool.y, minlength=n_classes)
    totals = np.bincount(pool.y, pool.weight, n_classes)
    budget = np.minimum(goal.budget, counts)
    priors = totals / totals.sum()
    importance = priors if goal.weighted else np.full(n_classes, 1 / n_classes)
    train, held = (
        _rebalanced(part, importance)
        for part in _hold_out(pool, counts, budget, importance, goal.seed)
    )
    maker = Candidates(train, budget, goal.seed)
    weight = (priors * budget.sum() / budget)[maker.labels]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Learners grumble at tiny sets; only their scores matter.
        entries, losses = _make_candidates(maker, (budget < counts)[maker.labels], weight, goal)
        scores = _score_candidates(entries, held, goal)
    winner = max(scores, key=lambda name: float(np.mean(list(scores[name].values()))))
    return Outcome(entries[winner], winner, scores, losses)


def _hold_out(
    pool: Block, counts: Array, budget: Array, importance: Array, seed: int
) -> tuple[Block, Block]:
    """Training and held-out rows. A class with none to spare is judged on its training rows."""
    spare = np.minimum((policy.CONTEST_SHARE * counts).astype(int), counts - budget)
    quota = share_out(policy.CONTEST_ROWS, importance, np.where(spare > 0, spare, counts), least=1)
    order = np.lexsort((pool.uniform(seed + seeds.CONTEST_ROWS), pool.y))
    rank = np.empty(len(pool), int)
    rank[order] = np.arange(len(pool)) - (np.cumsum(counts) - counts)[pool.y[order]]
    judging = rank < quota[pool.y]
    return pool[~judging | (spare == 0)[pool.y]], pool[judging]


def _rebalanced(block: Block, importance: Array) -> Block:
    totals = np.bincount(block.y, block.weight)
    return replace(block, weight=block.weight * (importance / totals)[block.y])


def _make_candidates(
    maker: Candidates, movable: Array, weight: Array, goal: Goal
) -> tuple[dict[str, Block], dict[str, Array]]:
    """Every candidate, exactly as it would be returned, and the losses of the learned ones."""
    losses: dict[str, Array] = {}
    real, drawn = maker.real, maker.random()

    def picked(offsets: Array) -> Block:
        return replace(real[offsets], weight=weight)

    def made(rows: Matrix) -> Block:
        if goal.real_only:
            return picked(maker.nearest_real(rows))
        order = np.argsort(np.concatenate([np.flatnonzero(movable), np.flatnonzero(~movable)]))
        X = stack([goal.domain.finish(rows[movable]), real.X[drawn[~movable]]])[order]
        return Block.of_classes(X, maker.labels, weight, np.where(movable, -1, real.index[drawn]))

    entries = {"random": picked(drawn)}
    if not movable.any():
        return entries, losses
    goal.progress("Clustering", 0, None)
    centres = maker.kmeans()
    entries["medoids"] = picked(maker.nearest_real(centres))
    if goal.real_only:
        entries |= {
            f"random_{draw + 2}": picked(maker.random(draw + 1)) for draw in range(_EXTRA_DRAWS)
        }
    else:
        entries["kmeans"] = made(centres)
    if np.prod(centres.shape) <= _MAX_ENTRIES:
        centres, data = dense(centres), Dataset.scan(split(real), goal.classes)
        # Its sums hold every centre once for each class and step.
        if 400 * centres.size * len(goal.classes) <= goal.memory:
            entries["gradient_matching"] = made(maker.matching(centres, data, goal.memory))
        start = Block.of_classes(
            centres, maker.labels, weight if goal.weighted else np.ones_like(weight), drawn
        )
        problem = RowProblem(real, start, movable, goal.domain, data.radius or 1.0, goal.seed)
        for name, (rows, curve) in learn_rows(problem, goal.target, goal.progress).items():
            entries[name], losses[name] = made(rows), curve
    return entries, losses


def _score_candidates(
    entries: dict[str, Block], held: Block, goal: Goal
) -> dict[str, dict[str, float]]:
    learners = learners_for(goal.target)
    trials, done = list(product(entries, learners)), []

    def score(trial: tuple[str, str]) -> float:
        guesses = fit_predict(
            learners[trial[1]],
            entries[trial[0]],
            held.X,
            weighted=goal.weighted,
            seed=goal.seed,
            classes=goal.classes,
            present=goal.present,
        )
        done.append(trial)
        goal.progress("Judging the candidates", len(done), len(trials))
        return float(held.weight @ (guesses == held.y))

    scores = dict(zip(trials, parallel_map(score, trials), strict=True))
    return {entry: {learner: scores[entry, learner] for learner in learners} for entry in entries}
