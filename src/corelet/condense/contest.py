"""Make candidate condensed sets, and let the real learners choose among them on held-out rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from corelet._types import Array, Matrix, Progress
from corelet.condense.candidates import Candidates
from corelet.condense.domain import Domain
from corelet.condense.learned import Lesson, learn_rows
from corelet.condense.learners import fit_predict, learners_for
from corelet.cover.kmeans import share_out
from corelet.rows import Block, Dataset, dense, parallel_map, split, stack

_HELD_OUT_ROWS, _HELD_OUT_SHARE = 4000, 0.2
_EXTRA_DRAWS = 4
# Synthetic rows are made densely, so their table must stay under this many entries.
_MAX_ENTRIES = 4e6


@dataclass(frozen=True)
class Brief:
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


def hold_contest(pool: Block, brief: Brief) -> Outcome:
    """Condense the rows; a class with no more rows than its budget keeps them."""
    n_classes = len(brief.classes)
    counts, totals = (
        np.bincount(pool.y, minlength=n_classes),
        np.bincount(pool.y, pool.weight, n_classes),
    )
    budget = np.minimum(brief.budget, counts)
    priors = totals / totals.sum()
    importance = priors if brief.weighted else np.full(n_classes, 1 / n_classes)
    train, held = (
        _rebalanced(part, importance)
        for part in _hold_out(pool, counts, budget, importance, brief.seed)
    )
    maker = Candidates(train, budget, brief.seed)
    weight = (priors * budget.sum() / budget)[maker.labels]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Learners grumble at tiny sets; only their scores matter.
        entries = _enter(maker, (budget < counts)[maker.labels], weight, brief)
        scores = _judge(entries, held, brief)
    winner = max(scores, key=lambda name: float(np.mean(list(scores[name].values()))))
    losses = {name: entry.state for name, entry in entries.items() if entry.state is not None}
    return Outcome(entries[winner], winner, scores, losses)


def _hold_out(
    pool: Block, counts: Array, budget: Array, importance: Array, seed: int
) -> tuple[Block, Block]:
    """Training and held-out rows. A class with none to spare is judged on its training rows."""
    spare = np.minimum((_HELD_OUT_SHARE * counts).astype(int), counts - budget)
    quota = share_out(_HELD_OUT_ROWS, importance, np.where(spare > 0, spare, counts), least=1)
    order = np.lexsort((pool.uniform(seed + 200), pool.y))
    rank = np.empty(len(pool), int)
    rank[order] = np.arange(len(pool)) - (np.cumsum(counts) - counts)[pool.y[order]]
    judging = rank < quota[pool.y]
    return pool[~judging | (spare == 0)[pool.y]], pool[judging]


def _rebalanced(block: Block, importance: Array) -> Block:
    totals = np.bincount(block.y, block.weight)
    return replace(block, weight=block.weight * (importance / totals)[block.y])


def _enter(maker: Candidates, movable: Array, weight: Array, brief: Brief) -> dict[str, Block]:
    """Every candidate, exactly as it would be returned."""
    real, drawn = maker.real, maker.random()

    def picked(offsets: Array) -> Block:
        return replace(real[offsets], weight=weight)

    def made(rows: Matrix) -> Block:
        if brief.real_only:
            return picked(maker.nearest_real(rows))
        order = np.argsort(np.concatenate([np.flatnonzero(movable), np.flatnonzero(~movable)]))
        X = stack([brief.domain.finish(rows[movable]), real.X[drawn[~movable]]])[order]
        return Block(X, maker.labels, weight, np.where(movable, -1, real.index[drawn]))

    entries = {"random": picked(drawn)}
    if not movable.any():
        return entries
    brief.progress("Clustering", 0, None)
    centres = maker.kmeans()
    entries["medoids"] = picked(maker.nearest_real(centres))
    if brief.real_only:
        entries |= {
            f"random_{draw + 2}": picked(maker.random(draw + 1)) for draw in range(_EXTRA_DRAWS)
        }
    else:
        entries["kmeans"] = made(centres)
    if np.prod(centres.shape) <= _MAX_ENTRIES:
        centres, data = dense(centres), Dataset.scan(split(real), brief.classes)
        # Its sums hold every centre once for each class and step.
        if 400 * centres.size * len(brief.classes) <= brief.memory:
            entries["gradient_matching"] = made(maker.matching(centres, data, brief.memory))
        start = Block(
            centres, maker.labels, weight if brief.weighted else np.ones_like(weight), drawn
        )
        lesson = Lesson(real, start, movable, brief.domain, data.radius or 1.0, brief.seed)
        for name, (rows, losses) in learn_rows(lesson, brief.target, brief.progress).items():
            entries[name] = replace(made(rows), state=losses)
    return entries


def _judge(entries: dict[str, Block], held: Block, brief: Brief) -> dict[str, dict[str, float]]:
    learners = learners_for(brief.target)
    trials, done = list(product(entries, learners)), []

    def score(trial: tuple[str, str]) -> float:
        guesses = fit_predict(
            learners[trial[1]],
            entries[trial[0]],
            held.X,
            weighted=brief.weighted,
            seed=brief.seed,
            classes=brief.classes,
            present=brief.present,
        )
        done.append(trial)
        brief.progress("Judging the candidates", len(done), len(trials))
        return float(held.weight @ (guesses == held.y))

    scores = dict(zip(trials, parallel_map(score, trials), strict=True))
    return {entry: {learner: scores[entry, learner] for learner in learners} for entry in entries}
