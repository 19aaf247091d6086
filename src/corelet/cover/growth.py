"""Grow the core set by stages, spending each stage's points where the hinge is active."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from corelet import policy
from corelet._types import Array, Matrix, Progress
from corelet.cover.kmeans import lloyd, share_out
from corelet.kernels import Basis, as_points, nearest_point, squared_norms
from corelet.problem import Problem
from corelet.problem.tasks import Task
from corelet.rows import Block, Dataset, Rows, parallel_map, seeds, stack
from corelet.solvers.design import Design, KernelBlock, held_out
from corelet.solvers.objective import scores
from corelet.solvers.span import solve_in_span

_ROWS_PER_CENTRE = 6
# A stage only has to show where the errors are.
_STAGE_TOL, _STAGE_ITER = 0.03, 50


@dataclass(frozen=True)
class _GradedBlock(Block):
    """Rows weighted by their slope. ``held`` has what ``_stage`` needs of the held-out ones."""

    held: Array


@dataclass(frozen=True)
class Stage:
    """A core set that was tried, and its error on held-out rows."""

    n_points: int
    error: float
    soft_error: float
    # Whether the error is under that of always giving the commonest answer, beyond noise.
    beats_guess: bool


def first_points(data: Dataset, limit: int, auto: bool, seed: int) -> Matrix:
    """Per-stratum k-means centres to grow from, at least one in every stratum."""
    size = min(policy.FIRST_AUTO_SIZE, limit) if auto else limit
    while size > policy.FIRST_AUTO_SIZE or (not auto and size > max(limit // 4, 8)):
        size = -(-size // 2)
    while size < np.count_nonzero(data.counts):
        size = min(2 * size, limit)
    budget = share_out(size, data.weights, data.counts, least=1)
    return _centres(data.rows, budget, data.weights, seed)


def held_out_share(n_rows: int) -> float:
    """The share of the rows that judges a core set."""
    return min(0.2, max(0.1, 2000 / n_rows), policy.MAX_HELD_OUT / n_rows)


def grow(
    design: Design,
    problem: Problem,
    start: Array | None,
    *,
    limit: int,
    auto: bool,
    memory: int,
    seed: int,
    progress: Progress,
    learnable: Callable[[], bool],
) -> tuple[Design, Array | None, list[Stage]]:
    """Double the core set up to ``limit`` or, if ``auto``, while held-out accuracy pays for it.

    A model that is no better than a guess grows on if the rows are ``learnable``.
    Returns the design, coefficients to start its solve from, and the stages that were judged.
    """
    problem = problem.smoothed()
    share = held_out_share(design.n_rows) if auto else 0.0
    coef, stages, target = start, [], len(design.basis)
    while target < limit:
        training = design.without(share, seed) if auto else design
        coef = solve_in_span(
            training, problem, coef, tol=_STAGE_TOL, max_iter=_STAGE_ITER, progress=progress
        ).coef
        graded = _graded(design, problem, coef, share, seed)
        slopes, n_active, errors = graded.sum(partial(_tally, n_strata=problem.task.n_strata))
        if auto:
            stages.append(_stage(len(design.basis), errors))
            size = _worthwhile_size(stages, target, design.n_rows)
            if size and (stages[-1].beats_guess or not learnable()):
                limit = min(limit, size)
        if limit <= target:
            break
        target = min(2 * target, limit)
        budget = share_out(target - len(design.basis), slopes, n_active)
        if not budget.any():
            break
        points = _unseen(_centres(graded, budget, slopes, seed + target), design.basis)
        if points.shape[0]:
            del training  # It holds the old kernel values too.
            design = design.extended(points, memory)
    return design, coef, stages


def _stage(n_points: int, totals: Array) -> Stage:
    weight, error, soft_error, gain, squared_gain = totals
    weight = max(weight, 1e-300)
    beats_guess = gain > policy.GUESS_DEVIATIONS * np.sqrt(squared_gain)
    return Stage(n_points, error / weight, soft_error / weight, bool(beats_guess))


def still_gaining(stages: list[Stage]) -> bool:
    """Whether the last doubling that was judged gained enough to make two more worth trying."""
    gain = stages[-2].soft_error - stages[-1].soft_error if len(stages) > 1 else 0
    return bool(gain >= policy.STILL_GAINING)


def _worthwhile_size(stages: list[Stage], size: int, n_rows: int) -> int | None:
    """The size to stop at, once the gains of the latest doublings foretell it."""
    n_doublings = 2 if size < policy.PATIENT_SIZE else 1
    if len(stages) <= n_doublings:
        return None
    errors = np.array([stage.soft_error for stage in stages[-1 - n_doublings :]])
    gains = -np.diff(errors)
    if gains.mean() <= np.clip(
        policy.LEAST_SHARE * errors[0], policy.LEAST_GAIN / 10, policy.LEAST_GAIN
    ):
        return size
    is_last = gains[-1] < size * policy.GAIN_PER_POINT or 4 * size > policy.MAX_POINT_SHARE * n_rows
    return 2 * size if size >= policy.PATIENT_SIZE and is_last else None


def held_out_error(design: Design, problem: Problem, coef: Array, share: float, seed: int) -> float:
    """The softened error rate on the held-out rows."""
    graded = _graded(design, problem, coef, share, seed)
    errors = graded.sum(partial(_tally, n_strata=problem.task.n_strata))[2]
    return float(errors[2] / max(errors[0], 1e-300))


def _graded(design: Design, problem: Problem, coef: Array, share: float, seed: int) -> Rows:
    """The rows weighted by the slope of their loss, with their held-out errors."""
    usual = design.features.sum(partial(_target_totals, task=problem.task))
    judge = partial(
        _grade, problem=problem, coef=coef, usual=usual[0] / usual[1], share=share, seed=seed
    )
    return design.features.derive(judge, keep=True)


def _target_totals(block: Block, task: Task) -> tuple[Array, float]:
    return block.weight @ task.targets(block.y), float(block.weight.sum())


def _grade(
    block: KernelBlock, problem: Problem, coef: Array, usual: Array, share: float, seed: int
) -> Block:
    decision, aside = scores(block.X, coef), held_out(block, share, seed)
    errors = problem.task.errors(decision[aside], block.y[aside])
    weight, held = block.weight[aside], np.zeros((len(block), 5))
    guess = problem.task.errors(np.tile(usual, (len(weight), 1)), block.y[aside])[0]
    gain = weight * (guess.astype(float) - errors[0])
    held[aside] = np.column_stack([weight, weight * errors[0], weight * errors[1], gain, gain**2])
    slope = np.abs(problem.terms(block.y, decision).slope).sum(axis=1) * block.weight * ~aside
    return _GradedBlock(block.source, block.y, slope, block.index, block.stratum, held)


def _tally(block: _GradedBlock, n_strata: int) -> tuple[Array, Array, Array]:
    n_active = np.bincount(block.stratum[block.weight > 0], minlength=n_strata)
    return np.bincount(block.stratum, block.weight, n_strata), n_active, block.held.sum(axis=0)


def _centres(rows: Rows, budget: Array, weights: Array, seed: int) -> Matrix:
    """``budget`` k-means centres in each stratum, from rows drawn in proportion to their weight."""
    # The spare rows make it all but certain that a stratum of small budget draws one.
    rate = (_ROWS_PER_CENTRE * budget + 20 * (budget > 0)) / np.maximum(weights, 1e-300)
    drawn = rows.derive(partial(_draw, rate=rate, seed=seed + seeds.DRAWN_CENTRES))
    return drawn.apply(partial(_cluster, budget=budget, seed=seed + seeds.FIRST_CENTRES))


def _draw(block: Block, rate: Array, seed: int) -> Block:
    return block.thin(block.weight * rate[block.stratum], seed)


def _cluster(sample: Block, budget: Array, seed: int) -> Matrix:
    def centres(stratum: int) -> Matrix:
        rows = sample[np.flatnonzero(sample.stratum == stratum)]
        X = as_points(rows.X)
        return lloyd(X, rows.weight, X[np.argsort(rows.uniform(seed))[: budget[stratum]]], 2)

    return stack(parallel_map(centres, np.unique(sample.stratum).tolist()))


def _unseen(points: Matrix, basis: Basis) -> Matrix:
    """The points that do not repeat one of the basis: a lone hard row can be drawn twice."""
    twin = nearest_point(points, basis.points, basis.dtype)[0]
    return points[squared_norms(points - basis.points[twin]) > 0]
