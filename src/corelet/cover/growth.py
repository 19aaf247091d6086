"""Grow the core set by stages, spending each stage's points where the hinge is active."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from corelet._types import Array, Matrix, Progress
from corelet.cover.kmeans import lloyd, share_out
from corelet.kernels import Basis, as_points, nearest_point, squared_norms
from corelet.losses import lead, signs
from corelet.rows import Block, Dataset, Rows, parallel_map, stack
from corelet.solvers.design import Design, held_out
from corelet.solvers.objective import Problem, scores
from corelet.solvers.span import solve_in_span

_FIRST_AUTO_SIZE = 64
_ROWS_PER_CENTRE = 6
# A stage only has to show where the errors are.
_STAGE_TOL, _STAGE_ITER = 0.03, 50
_MAX_HELD_OUT = 10_000
# The margin over which a held-out row turns from right to wrong; soft errors are less noisy.
_SOFTNESS = 0.1
# A doubling pays if it cuts the held-out error by 0.3 points, or by a quarter.
_LEAST_GAIN, _LEAST_SHARE = 0.003, 0.25
# A doubling's cost grows with the size. The next is the last unless the gain keeps up.
_GAIN_PER_POINT = 0.007 / 1024
# It is also the last if one more would pass this share of the rows, where exact solvers catch up.
_MAX_SHARE = 0.2
# Below this size stages are cheap, so the last two doublings are judged together.
_PATIENT_SIZE = 1024


@dataclass(frozen=True)
class Stage:
    """A core set that was tried, and its error on held-out rows."""

    n_points: int
    error: float
    soft_error: float


def first_points(data: Dataset, limit: int, auto: bool, seed: int) -> Matrix:
    """Per-class k-means centres to grow from, at least one in every class."""
    size = min(_FIRST_AUTO_SIZE, limit) if auto else limit
    while size > _FIRST_AUTO_SIZE or (not auto and size > max(limit // 4, 8)):
        size = -(-size // 2)
    while size < np.count_nonzero(data.class_counts):
        size = min(2 * size, limit)
    budget = share_out(size, data.class_weights, data.class_counts, least=1)
    return _centres(data.rows, budget, data.class_weights, seed)


def held_out_share(n_rows: int) -> float:
    """The share of the rows that judges a core set."""
    return min(0.2, max(0.1, 2000 / n_rows), _MAX_HELD_OUT / n_rows)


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
) -> tuple[Design, Array | None, list[Stage]]:
    """Double the core set up to ``limit`` or, if ``auto``, while held-out accuracy pays for it.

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
        pull, n_pulling, errors = graded.sum(partial(_tally, n_classes=problem.n_classes))
        if auto:
            stages.append(Stage(len(design.basis), *(errors[1:] / max(errors[0], 1e-300))))
            limit = min(limit, _worthwhile_size(stages, target, design.n_rows) or limit)
        if limit <= target:
            break
        target = min(2 * target, limit)
        budget = share_out(target - len(design.basis), pull, n_pulling)
        if not budget.any():
            break
        points = _unseen(_centres(graded, budget, pull, seed + target), design.basis)
        if points.shape[0]:
            del training  # It holds the old kernel values too.
            design = design.extended(points, memory)
    return design, coef, stages


def _worthwhile_size(stages: list[Stage], size: int, n_rows: int) -> int | None:
    """The size to stop at, once the gains of the latest doublings foretell it."""
    n_doublings = 2 if size < _PATIENT_SIZE else 1
    if len(stages) <= n_doublings:
        return None
    errors = np.array([stage.soft_error for stage in stages[-1 - n_doublings :]])
    gains = -np.diff(errors)
    if gains.mean() <= np.clip(_LEAST_SHARE * errors[0], _LEAST_GAIN / 10, _LEAST_GAIN):
        return size
    is_last = gains[-1] < size * _GAIN_PER_POINT or 4 * size > _MAX_SHARE * n_rows
    return 2 * size if size >= _PATIENT_SIZE and is_last else None


def held_out_error(design: Design, problem: Problem, coef: Array, share: float, seed: int) -> float:
    """The softened error rate on the held-out rows."""
    graded = _graded(design, problem, coef, share, seed)
    errors = graded.sum(partial(_tally, n_classes=problem.n_classes))[2]
    return float(errors[2] / max(errors[0], 1e-300))


def _graded(design: Design, problem: Problem, coef: Array, share: float, seed: int) -> Rows:
    """The rows weighted by how hard they pull on the model, with their held-out errors."""
    judge = partial(_grade, problem=problem, coef=coef, share=share, seed=seed)
    return design.features.derive(judge, keep=True)


def _grade(block: Block, problem: Problem, coef: Array, share: float, seed: int) -> Block:
    decision = scores(block.X, coef)
    slope = problem.loss.at(decision * signs(block.y, problem.heads))[1]
    aside = held_out(block, share, seed)
    margin, weight = lead(decision[aside], block.y[aside]), block.weight[aside]
    errors = np.array([weight.sum(), weight @ (margin <= 0), weight @ expit(-margin / _SOFTNESS)])
    pull = np.abs(slope).sum(axis=1) * block.weight * ~aside
    return Block(block.state, block.y, pull, block.index, errors)


def _tally(block: Block, n_classes: int) -> tuple[Array, Array, Array]:
    pulling = np.bincount(block.y[block.weight > 0], minlength=n_classes)
    return np.bincount(block.y, block.weight, n_classes), pulling, block.state


def _centres(rows: Rows, budget: Array, class_weights: Array, seed: int) -> Matrix:
    """``budget`` k-means centres in each class, from rows drawn in proportion to their weight."""
    # The spare rows make it all but certain that a class of small budget draws one.
    rate = (_ROWS_PER_CENTRE * budget + 20 * (budget > 0)) / np.maximum(class_weights, 1e-300)
    drawn = rows.derive(partial(_draw, rate=rate, seed=seed + 1))
    return drawn.apply(partial(_cluster, budget=budget, seed=seed + 2))


def _draw(block: Block, rate: Array, seed: int) -> Block:
    return block.thin(block.weight * rate[block.y], seed)


def _cluster(sample: Block, budget: Array, seed: int) -> Matrix:
    def centres(label: int) -> Matrix:
        rows = sample[np.flatnonzero(sample.y == label)]
        X = as_points(rows.X)
        return lloyd(X, rows.weight, X[np.argsort(rows.uniform(seed))[: budget[label]]], 2)

    return stack(parallel_map(centres, np.unique(sample.y).tolist()))


def _unseen(points: Matrix, basis: Basis) -> Matrix:
    """The points that do not repeat one of the basis: a lone hard row can be drawn twice."""
    twin = nearest_point(points, basis.points, basis.dtype)[0]
    return points[squared_norms(points - basis.points[twin]) > 0]
