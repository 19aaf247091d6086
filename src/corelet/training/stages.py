"""Train a kernel machine in stages: choose the core points, move them if asked, and solve."""

from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from corelet import policy
from corelet._types import Array, Matrix
from corelet.cover.diameter import cover_by_diameter
from corelet.cover.growth import (
    Stage,
    first_points,
    grow,
    held_out_error,
)
from corelet.cover.refine import learn_points
from corelet.kernels import Basis
from corelet.model import Expansion, Machine
from corelet.rows import Dataset, seeds
from corelet.rows.block import distinct, row_keys
from corelet.rows.memory import require_memory
from corelet.solvers import svrg
from corelet.solvers.design import Design
from corelet.solvers.exact import solve_exact
from corelet.solvers.objective import Solution
from corelet.solvers.span import solve_in_span
from corelet.training.guessing import neighbours_beat_guess
from corelet.training.settings import (
    Settings,
    affordable_points,
    bytes_needed,
    is_exact,
    portable,
    require_core_memory,
)
from corelet.training.subspace import FlatBasis, Subspace, principal_subspace
from corelet.validation import HoldOut


@dataclass(frozen=True)
class Trained:
    """A kernel machine, and the account of its fit."""

    machine: Machine
    objectives: list[float]
    converged: bool
    climbed: bool = False
    stages: list[Stage] = field(default_factory=list)
    # Whether n_core="auto" stopped only because it may not grow further.
    wants_more: bool = False

    @property
    def expansion(self) -> Expansion:
        """The machine of a fit that is not split."""
        assert isinstance(self.machine, Expansion)
        return self.machine


def train_whole(data: Dataset, settings: Settings, start: Expansion | None = None) -> Trained:
    """Fit one expansion; ``start`` gives core points to keep and coefficients to begin from."""
    if start is not None and settings.keep_points:
        return _solve(data, settings, settings.basis(data, start.points), start.coef)
    if is_exact(data, settings):
        require_core_memory(
            data, settings, data.n_rows, f"The exact machine on {data.n_rows:,} rows"
        )
        return _train_exact(data, settings, start)
    if settings.diameter is not None:
        basis = settings.basis(data, _cover(data, settings, settings.diameter))
        return _solve(data, settings, basis, _coef_at(basis.points, start))

    on_pilot, is_final = _train_on_pilot(data, settings, start)
    if is_final:
        return on_pilot
    points, coef = on_pilot.expansion.points, on_pilot.expansion.coef
    begin = _coef_at(points, start) if settings.solver == "csvrg" else coef
    trained = _solve(data, settings, settings.basis(data, points), begin)
    return replace(trained, stages=on_pilot.stages, wants_more=on_pilot.wants_more)


def _train_on_pilot(
    data: Dataset, settings: Settings, start: Expansion | None
) -> tuple[Trained, bool]:
    """Choose the points on a sample and solve there; and whether that is the fit asked for."""
    pilot = data.sample(
        policy.PILOT_ROWS, settings.memory / 8, seeds.stream(settings.seed, "pilot")
    )
    if data.has_uneven_weights:
        pilot = pilot.with_even_weights()
    is_whole, subspace = pilot is data, None if start else _subspace(pilot, settings)
    if subspace is not None:
        pilot = replace(pilot, rows=pilot.rows.derive(subspace.project, keep=True))
    design, coef, stages, wants_more = _choose_points(
        data, pilot, settings, start, subspace is not None
    )
    if settings.refine:
        design, coef = _refine(pilot, settings, design, coef)
    # A trial that is cut short is only a screen, and CSVRG takes only the points.
    is_trial = wants_more and settings.most_points < policy.MAX_AUTO_POINTS
    if is_trial or settings.solver == "csvrg":
        trained = _trained(design.basis, Solution(np.empty(0) if coef is None else coef, [], False))
    else:
        trained = _solve_design(pilot, design, settings, coef)
    if subspace is not None:
        lifted = replace(trained.expansion, points=subspace.lift(trained.expansion.points))
        trained = replace(trained, machine=lifted)
    is_final = is_trial or (is_whole and settings.solver == "auto")
    return replace(trained, stages=stages, wants_more=wants_more), is_final


def hold_out(data: Dataset, settings: Settings) -> HoldOut:
    """The rows that judge a core set."""
    n_rows = min(data.n_rows, policy.PILOT_ROWS)
    share = min(0.2, max(0.1, 2000 / n_rows), policy.MAX_HELD_OUT / n_rows)
    return settings.validation.hold_out(data.rows, share, settings.seed)


def _subspace(pilot: Dataset, settings: Settings) -> Subspace | None:
    is_wide = policy.WIDE <= pilot.n_features <= policy.MAX_SUBSPACE_WIDTH and not pilot.is_sparse
    is_long = (
        pilot.n_rows >= policy.SUBSPACE_ROWS * 4 and settings.most_points > policy.SCREEN_POINTS
    )
    if (
        not (is_wide and is_long and settings.grows_freely and settings.kernel.isotropic)
        or settings.device
    ):
        return None
    chance = np.full(len(pilot.strata), policy.SUBSPACE_ROWS / pilot.n_rows)
    return pilot.rows.sample(chance, settings.seed + seeds.SUBSPACE).apply(principal_subspace)


def _coef_at(points: Matrix, start: Expansion | None) -> Array | None:
    same = start is not None and row_keys(start.points) == row_keys(points)
    return start.coef if start and same else None


def _cover(data: Dataset, settings: Settings, diameter: float) -> Matrix:
    cover = cover_by_diameter(data, diameter, affordable_points(data, settings.memory))
    if cover.n_seen < data.n_rows:
        found = cover.points.shape[0]
        estimate = found * data.n_rows // cover.n_seen
        require_memory(
            bytes_needed(data, estimate),
            settings.memory,
            f"diameter={diameter:g} made {found:,} core points of the first {cover.n_seen:,} rows. "
            f"At that rate {estimate:,} points",
            "Widen diameter",
        )
    require_core_memory(data, settings, cover.points.shape[0], f"diameter={diameter:g}")
    return cover.points


def _most_auto_points(data: Dataset, settings: Settings) -> int:
    return min(settings.most_points, affordable_points(data, settings.memory / 2))


def _choose_points(
    data: Dataset, pilot: Dataset, settings: Settings, start: Expansion | None, is_flat: bool
) -> tuple[Design, Array | None, list[Stage], bool]:
    n_classes = int(np.count_nonzero(data.counts))
    auto = settings.n_core is None
    limit = settings.n_core or max(_most_auto_points(data, settings), n_classes)
    if limit < n_classes:
        raise ValueError(
            f"n_core={limit} cannot give each of the {n_classes} classes a core point."
        )
    require_core_memory(data, settings, limit, f"A core set of {limit:,} points")
    if start is not None and start.points.shape[0] <= limit:
        points, coef = start.points, start.coef
        # Growth can fall a little short of its budget, which is no reason to start it again.
        limit = points.shape[0] if auto or points.shape[0] > 0.9 * limit else limit
    else:
        points, coef = first_points(pilot, limit, auto, settings.seed), None
    memory = settings.memory - (0 if pilot is data else pilot.n_bytes)
    basis = settings.basis(data, points)
    if is_flat:
        basis = FlatBasis(basis.kernel, points, basis.dtype).at(points)
    design = Design.build(pilot.rows, pilot.n_rows, basis, memory, growing=True)
    return grow(
        design,
        settings.problem,
        coef,
        limit=limit,
        hold_out=hold_out(pilot, settings) if auto else HoldOut(0.0, 0),
        judge_last=settings.most_points < policy.MAX_AUTO_POINTS,
        memory=memory,
        seed=settings.seed,
        progress=settings.progress,
        learnable=cache(
            partial(neighbours_beat_guess, pilot, settings.problem.task, settings.seed)
        ),
    )


def _refine(
    pilot: Dataset, settings: Settings, design: Design, coef: Array | None
) -> tuple[Design, Array | None]:
    """Learn the points on part of the rows, and keep them only if the rest agree."""
    n_points, held = len(design.basis), hold_out(pilot, settings)
    require_memory(
        48 * n_points * pilot.n_features,
        settings.memory,
        f"Refining {n_points:,} points of {pilot.n_features:,} features",
        "Lower n_core, turn refine off",
    )
    problem = settings.problem.smoothed()

    def judged(design: Design, coef: Array | None) -> tuple[float, Design, Array]:
        coef = solve_in_span(design.without(held), problem, coef, tol=1e-3, max_iter=100).coef
        error = held_out_error(design, problem, coef, held)
        return error + problem.intercept_cost * coef[0, -1], design, coef

    before = judged(design, coef)
    learn = partial(
        learn_points,
        basis=design.basis,
        coef=before[2],
        problem=problem,
        radius=pilot.radius,
        seed=settings.seed,
        progress=portable(pilot, settings).progress,
    )
    points, coef = pilot.rows.derive(held.muted).apply(learn)
    after = judged(
        Design.build(
            pilot.rows, pilot.n_rows, design.basis.at(points), settings.memory // 2, growing=True
        ),
        coef,
    )
    return (after if after[0] < before[0] else before)[1:]


def _solve(data: Dataset, settings: Settings, basis: Basis, coef: Array | None) -> Trained:
    if settings.solver == "auto":
        return _solve_design(
            data, Design.build(data.rows, data.n_rows, basis, settings.memory), settings, coef
        )
    schedule = svrg.plan(
        data, basis.kernel, settings.problem, settings.step_size, settings.epoch_length
    )
    default_tol = np.clip(settings.tolerance(data, len(basis)), 1e-4, 1e-3)
    solution = svrg.solve_csvrg(
        data,
        basis,
        settings.problem,
        schedule,
        coef,
        random_snapshot=settings.random_snapshot,
        tol=float(default_tol) if settings.tol is None else settings.tol,
        max_iter=settings.max_iter,
        memory=settings.memory,
        seed=settings.seed,
        progress=settings.progress,
    )
    return _trained(basis, solution)


def _solve_design(data: Dataset, design: Design, settings: Settings, coef: Array | None) -> Trained:
    tol = settings.tolerance(data, len(design.basis))
    solution = solve_in_span(
        design,
        settings.problem,
        coef,
        tol=tol,
        max_iter=settings.max_iter,
        progress=settings.progress,
    )
    return _trained(design.basis, solution)


def _trained(basis: Basis, solution: Solution) -> Trained:
    expansion = Expansion(basis.kernel, basis.points, solution.coef, basis.dtype.name)
    return Trained(expansion, solution.objectives, solution.converged, solution.climbed)


def _train_exact(data: Dataset, settings: Settings, start: Expansion | None) -> Trained:
    if settings.solver == "csvrg" or settings.problem.loss.logistic:  # Neither works in the dual.
        return _solve(data, settings, settings.basis(data, distinct(data.rows.collect()).X), None)
    tol = settings.tolerance(data, data.n_rows)
    solve = partial(
        solve_exact,
        kernel=settings.kernel,
        problem=settings.problem,
        start=start,
        tol=min(tol, 1e-3) if settings.tol is None else tol,
        max_iter=settings.max_iter,
        memory=settings.memory,
        progress=portable(data, settings).progress,
    )
    return _trained(*data.rows.apply(solve))
