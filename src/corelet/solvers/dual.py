"""The exact kernel machine, by sequential minimal optimisation of the dual.

With ``f = K @ beta + b``, the dual minimises ``beta @ K @ beta / 2`` plus a convex cost of each
``beta[i]``, which is the loss's conjugate. An intercept adds ``sum(beta) = 0``.
"""

import numpy as np

from corelet._compile import compiled, formula
from corelet._types import Array, Progress, silent
from corelet.problem import Problem
from corelet.problem.losses import Loss, orient
from corelet.rows import parallel_map
from corelet.solvers.objective import Solution


@formula
def _piece(
    loss: Loss, row_C: float, target: float, beta: float, way: float
) -> tuple[float, float, float]:
    """The cost of moving ``beta`` one way: its rate, its curvature, and how far both hold."""
    sign, origin = orient(loss, target)
    alpha, outward = sign * beta, sign * way
    if alpha > 0 or (alpha == 0 and outward > 0):
        curvature, edge = 1 / (row_C * loss.low_curvature), loss.low
        room = row_C * loss.max_slope - alpha if outward > 0 else alpha
    elif loss.high_curvature > 0:
        curvature, edge = 1 / (row_C * loss.high_curvature), loss.high
        room = row_C * loss.max_slope + alpha if outward < 0 else -alpha
    else:
        return np.inf, 0.0, 0.0
    rate = outward * (alpha * curvature - edge - origin)
    return rate if room > 1e-14 * abs(alpha) else np.inf, curvature, room


@compiled
def sweep(
    gram: Array,
    diagonal: Array,
    target: Array,
    row_C: Array,
    loss: Loss,
    paired: bool,
    tol: float,
    beta: Array,
    fitted: Array,
) -> tuple[bool, float]:
    """Take up to ``n / 2`` steps in place. Returns whether optimal, and the intercept."""
    n = len(beta)
    raise_rate, lower_rate, stiffness = np.empty(n), np.empty(n), np.empty(n)
    gains = np.empty(n)
    for k in range(n):
        raise_rate[k] = _piece(loss, row_C[k], target[k], beta[k], 1.0)[0]
        lower_rate[k] = _piece(loss, row_C[k], target[k], beta[k], -1.0)[0]
        stiffness[k] = diagonal[k] + 1 / (row_C[k] * loss.low_curvature) + 1e-12
    intercept = 0.0
    for _ in range(n // 2 + 1):
        up, down, best_up, best_down = 0, 0, np.inf, np.inf
        for k in range(n):
            if raise_rate[k] + fitted[k] < best_up:
                up, best_up = k, raise_rate[k] + fitted[k]
            if lower_rate[k] - fitted[k] < best_down:
                down, best_down = k, lower_rate[k] - fitted[k]
        if paired:
            bounded = best_up + best_down < np.inf
            sign, origin = orient(loss, target[0])
            intercept = (best_down - best_up) / 2 if bounded else origin + sign * loss.low
        if (best_up + best_down if paired else min(best_up, best_down)) >= -tol:
            return True, intercept

        row = gram[up]
        if paired:  # The partner is chosen for its second-order gain, as in LIBSVM.
            for k in range(n):
                rate = min(best_up + lower_rate[k] - fitted[k], 0.0)
                gains[k] = rate * rate / max(stiffness[up] + stiffness[k] - 2 * row[k], 1e-12)
            best = 0.0
            for k in range(n):
                if gains[k] > best:
                    down, best = k, gains[k]
        moves = (
            (up, 1.0 if paired or best_up <= best_down else 0.0),
            (down, -1.0 if paired or best_up > best_down else 0.0),
        )
        slope, curvature, room = 0.0, -2 * row[down] if paired else 0.0, np.inf
        for k, way in moves:
            if way:
                rate, bend, reach = _piece(loss, row_C[k], target[k], beta[k], way)
                slope += rate + way * fitted[k]
                curvature += bend + diagonal[k]
                room = min(room, reach)
        step = min(-slope / max(curvature, 1e-12), room)
        for k, way in moves:
            beta[k] += way * step
            raise_rate[k] = _piece(loss, row_C[k], target[k], beta[k], 1.0)[0]
            lower_rate[k] = _piece(loss, row_C[k], target[k], beta[k], -1.0)[0]
        other, rise, fall = gram[down], moves[0][1] * step, moves[1][1] * step
        for k in range(n):
            fitted[k] += rise * row[k] + fall * other[k]
    return False, intercept


def solve_dual(
    gram: Array,
    y: Array,
    weight: Array,
    problem: Problem,
    start: Array | None = None,
    *,
    tol: float,
    max_iter: int,
    progress: Progress = silent,
) -> Solution:
    """Sweep until no optimality condition is violated by more than ``tol``, as ``SVC`` does."""
    loss, row_C, diagonal = problem.loss, problem.C * weight, gram.diagonal().copy()
    targets = np.ascontiguousarray(problem.task.targets(y).T, float)
    beta, fitted = np.zeros((2, *targets.shape))
    if start is not None and _can_start(start, targets, problem):
        # Shrinking a whole head keeps its sum at zero and brings it inside a smaller box.
        beta = start / np.maximum((np.abs(start) / (row_C * loss.max_slope)).max(1), 1)[:, None]
        fitted = beta @ gram
    intercept, pending = np.zeros(len(targets)), list(range(len(targets)))
    objectives: list[float] = []

    def advance(head: int) -> bool:
        done, intercept[head] = sweep(
            gram,
            diagonal,
            targets[head],
            row_C,
            loss,
            problem.fit_intercept,
            tol,
            beta[head],
            fitted[head],
        )
        return done

    while pending and len(objectives) < max_iter:
        finished = parallel_map(advance, pending)
        pending = [head for head, done in zip(pending, finished, strict=True) if not done]
        losses = loss.at(targets, fitted + intercept[:, None]).value
        objectives.append(float((beta * fitted).sum() / 2 + (losses @ row_C).sum()))
        progress("Solving the exact machine", len(objectives), None)
    return Solution(np.column_stack([beta, intercept]), objectives, not pending)


def dual_objective(beta: Array, fitted: Array, targets: Array, row_C: Array, loss: Loss) -> float:
    """The dual's value at a feasible ``beta``, summed over heads; no primal value is below it."""
    sign, origin = orient(loss, targets)
    alpha = beta * sign
    inward, outward = np.maximum(alpha, 0), np.minimum(alpha, 0)
    gains = origin * alpha + loss.low * inward - inward**2 / (2 * row_C * loss.low_curvature)
    if loss.high_curvature:
        gains += loss.high * outward - outward**2 / (2 * row_C * loss.high_curvature)
    return float(gains.sum() - (beta * fitted).sum() / 2)


def _can_start(beta: Array, targets: Array, problem: Problem) -> bool:
    right_sides = problem.loss.high_curvature > 0 or (beta * targets >= 0).all()
    balanced = not problem.fit_intercept or np.allclose(beta.sum(axis=1), 0, atol=1e-9)
    return bool(right_sides and balanced)
