"""Summaries without a real row: a teacher labels mixed rows, and the most telling are kept."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from corelet import policy
from corelet._types import Array
from corelet.condense.closeness import Neighbourhood
from corelet.condense.goal import Goal, Outcome
from corelet.condense.mixing import mixed_rows
from corelet.condense.summary import boosted_answers, suits_boosting, summarise
from corelet.cover.kmeans import share_out
from corelet.rows import Block, dense, seeds


def synthesise(
    pool: Block, goal: Goal, teach: Callable[[Block, Array, Goal], Array] | None
) -> Outcome:
    """``teach`` learns from real rows and answers for others. Unlabelled rows need none."""
    size, seed = int(goal.budget.sum()), seeds.stream(goal.seed, "synthetic")
    if pool.X.shape[1] > policy.MOST_MIXED_FEATURES:
        raise ValueError(
            f"`synthetic` mixes rows of at most {policy.MOST_MIXED_FEATURES:,} features, and these "
            f"have {pool.X.shape[1]:,}. Drop the columns of most categories."
        )
    real = pool.thin(policy.MIXING_POOL / len(pool), seed)
    real = real.with_rows(dense(real.X))
    goal.progress("Mixing rows", 0, None)
    around = Neighbourhood(real.X)
    made = _candidates(real, around, size, goal, seed)
    if teach is None:
        rows = made[:size]
    elif pool.y.ndim > 1:
        answers = teach(pool, made.X, goal).clip(pool.y.min(axis=0), pool.y.max(axis=0))
        answers = np.where((pool.y % 1).any(axis=0), answers, np.rint(answers))
        rows = summarise(replace(made, y=answers), size, lambda _: answers, goal.is_hurried, seed)
    else:
        rows = _with_one_label(made, teach(pool, made.X, goal), pool, size, goal)
    X = sparse.csr_matrix(rows.X) if sparse.issparse(pool.X) else rows.X
    made = replace(rows, X=X, index=np.full(len(rows), -1))
    return Outcome(made, "synthetic", closeness=around.closeness(rows.X))


def _candidates(real: Block, around: Neighbourhood, size: int, goal: Goal, seed: int) -> Block:
    """Mixed rows in a random order. Those of a rare class are more than its share."""
    n_made = max(policy.MIXED_CANDIDATES, policy.CANDIDATES_PER_ROW * size)
    claims = real.weight / np.sqrt(np.bincount(real.stratum, real.weight))[real.stratum]
    anchors = np.random.default_rng(seed).choice(
        len(real), min(n_made, policy.MIXING_REACH * len(real)), p=claims / claims.sum()
    )
    made = real[:0]
    if len(real) >= policy.MIXED_ROWS:
        made = mixed_rows(real, around, anchors, goal.domain, seed)
    made = made[around.keep_away(made.X, size)] if len(made) else made
    if not len(made):
        raise ValueError(
            f"`synthetic` found no mix of {policy.MIXED_ROWS} rows that is a likely row and not a "
            "rare real one. The table is too small, or its categories are too rare."
        )
    return replace(made, weight=np.ones(len(made)), index=np.arange(len(made)))


def _with_one_label(made: Block, proba: Array, real: Block, size: int, goal: Goal) -> Block:
    """In each round, the rows that a student of those so far ranks too low for their class."""
    priors = np.bincount(real.y, real.weight) / real.weight.sum()
    is_common = np.bincount(real.y) >= policy.MIXED_ROWS
    if not is_common.any():
        raise ValueError(f"`synthetic` needs a class of at least {policy.MIXED_ROWS} rows.")
    claims = proba / priors**policy.LABEL_BALANCE * is_common
    y, is_spare = claims.argmax(axis=1), np.ones(len(made), bool)
    for k in np.flatnonzero(is_common)[: len(made)]:  # Every class gets its likeliest row.
        y[likeliest := np.where(is_spare, proba[:, k], -1).argmax()], is_spare[likeliest] = k, False
    counts = np.bincount(y, minlength=len(priors))
    made = Block.of_classes(made.X, y, (priors[y] / counts[y]), made.index)
    quota = share_out(size, np.ones(len(priors)), counts, least=1)
    is_taught = suits_boosting(real) and policy.LEAST_STUDENT_ROWS <= size < len(made)
    n_rounds = policy.SYNTHETIC_ROUNDS if is_taught and np.count_nonzero(counts) > 1 else 1
    rng, ranks = np.random.default_rng(goal.seed), rankdata(proba, axis=0)
    is_drawn, interest = np.zeros(len(made), bool), np.ones(len(made))
    for done in range(1, n_rounds + 1):
        is_last = done == n_rounds or goal.is_hurried()
        clock = np.where(is_drawn, -1, rng.exponential(size=len(made)) / interest)
        for k, count in enumerate(quota if is_last else -(-quota * done // n_rounds)):
            own = np.flatnonzero(y == k)
            is_drawn[own[np.argsort(clock[own])[:count]]] = True
        rows = made[is_drawn]
        rows = replace(rows, weight=priors[rows.y] / np.bincount(rows.y)[rows.y])
        if is_last:
            break
        student = boosted_answers(rows, made.X, goal.seed, **policy.QUICK_STUDENT)
        own_class = np.arange(len(y)), np.searchsorted(np.unique(y), y)
        gaps = ranks[np.arange(len(y)), y] - rankdata(student, axis=0)[own_class]
        interest = np.square(np.maximum(gaps / len(y), 0)) + 1e-5
    return rows
