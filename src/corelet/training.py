"""Train a kernel machine in stages: choose the core points, move them if asked, and solve."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from corelet._types import Array, Matrix, Progress, silent
from corelet.cover.diameter import cover_by_diameter
from corelet.cover.growth import Stage, first_points, grow, held_out_error, held_out_share
from corelet.cover.refine import learn_points
from corelet.kernels import DENSE_WIDTH, Basis, Expansion, Kernel
from corelet.kernels.device import DeviceBasis
from corelet.rows import Dataset
from corelet.rows.block import distinct, row_keys
from corelet.rows.memory import require_memory
from corelet.solvers import svrg
from corelet.solvers.design import BYTES_PER_POINT_PAIR, Design, without_held_out
from corelet.solvers.exact import solve_exact
from corelet.solvers.objective import Problem, Solution
from corelet.solvers.span import solve_in_span

# Up to this many rows, n_core="auto" trains the exact machine.
EXACT_ROWS = 2000
# Where n_core="auto" stops at the latest, since a Hessian's cost is cubic in the points.
MAX_AUTO_POINTS = 4096
# Core points are chosen on a sample of at most this many rows.
_PILOT_ROWS = 200_000
# Up to this many rows float64 costs no time worth saving.
_DOUBLE_ROWS = 5000
# Outside this range of gamma times the squared spread, float32 rounds kernel values to 1 or
# distances to noise. Past this C, large coefficients magnify its rounding.
_SINGLE_RANGE, _SINGLE_C = (0.02, 1000), 1000


@dataclass(frozen=True)
class Settings:
    """Everything that a fit depends on, besides the rows."""

    kernel: Kernel
    problem: Problem
    memory: int
    n_core: int | None = None
    diameter: float | None = None
    refine: bool = False
    solver: str = "auto"
    tol: float | None = None
    max_iter: int = 1000
    step_size: float | None = None
    epoch_length: int | None = None
    random_snapshot: bool = False
    seed: int = 0
    device: str | None = None
    progress: Progress = silent

    def tolerance(self, n_rows: int, n_points: int) -> float:
        """``tol``, or by default one that is tight where passes are cheap."""
        if self.tol is not None:
            return self.tol
        work = n_rows * n_points * len(self.problem.heads)
        return float(np.clip((work / 2e8) ** 2, 1e-6, 1e-2))

    def basis(self, data: Dataset, points: Matrix) -> Basis:
        """The points' basis, in float32 wherever that is both faster and precise enough."""
        loose = self.tol is None or self.tol >= 1e-4
        resolved = _SINGLE_RANGE[0] < self.kernel.gamma * data.radius**2 < _SINGLE_RANGE[1]
        tame = self.kernel.isotropic and resolved and self.problem.C <= _SINGLE_C
        single = tame and loose and data.n_rows > _DOUBLE_ROWS
        dtype = np.float32 if single else np.float64
        if self.device is None:
            return Basis(self.kernel, points, dtype)
        return DeviceBasis(self.kernel, points, dtype, self.device)


@dataclass(frozen=True)
class Trained:
    """A kernel machine, and the account of its fit."""

    expansion: Expansion
    objectives: list[float]
    converged: bool
    stages: list[Stage] = field(default_factory=list)


def train(data: Dataset, settings: Settings, start: Expansion | None = None) -> Trained:
    """Fit a machine; ``start`` gives core points to keep and coefficients to begin from."""
    if is_exact(data, settings):
        _require_room(data, settings, data.n_rows, f"The exact machine on {data.n_rows:,} rows")
        if settings.solver == "auto":
            return _train_exact(data, settings, start)
        points = distinct(data.rows.collect()).X
        return _solve(data, settings, settings.basis(data, points), None)
    if settings.diameter is not None:
        basis = settings.basis(data, _cover(data, settings, settings.diameter))
        return _solve(data, settings, basis, _coef_at(basis.points, start))

    pilot = data.sample(_PILOT_ROWS, settings.memory / 8, settings.seed + 3)
    design, coef, stages = _choose_points(data, pilot, settings, start)
    if settings.refine:
        design, coef = _refine(pilot, settings, design, coef)
    if settings.solver == "csvrg":
        basis = design.basis
        del design
        return replace(_solve(data, settings, basis, _coef_at(basis.points, start)), stages=stages)
    if pilot is data:
        return replace(_solve_design(design, settings, coef), stages=stages)
    coef, basis = _solve_design(design, settings, coef).expansion.coef, design.basis
    del design, pilot
    return replace(_solve(data, settings, basis, coef), stages=stages)


def is_exact(data: Dataset, settings: Settings) -> bool:
    """Whether every row may be a core point."""
    return settings.diameter is None and data.n_rows <= (settings.n_core or EXACT_ROWS)


def _portable(data: Dataset, settings: Settings) -> Settings:
    """Settings that can travel to the rows: a progress bar cannot."""
    return settings if data.rows.is_local else replace(settings, progress=silent)


def _coef_at(points: Matrix, start: Expansion | None) -> Array | None:
    same = start is not None and row_keys(start.points) == row_keys(points)
    return start.coef if start and same else None


def _bytes_needed(data: Dataset, n_points: int, pair_bytes: int = BYTES_PER_POINT_PAIR) -> float:
    wide = data.is_sparse and data.n_features > DENSE_WIDTH
    point_bytes = 6 * data.n_bytes / data.n_rows if wide else 8 * data.n_features
    return n_points * (pair_bytes * n_points + 3 * point_bytes)


def _require_room(data: Dataset, settings: Settings, n_points: int, subject: str) -> None:
    needs_hessian = settings.solver == "auto" and not is_exact(data, settings)
    needed = _bytes_needed(data, n_points, BYTES_PER_POINT_PAIR if needs_hessian else 10)
    remedy = "Lower n_core" if settings.diameter is None else "Widen diameter"
    require_memory(needed, settings.memory, subject, remedy)


def _affordable_points(data: Dataset, memory: float) -> int:
    per_point = _bytes_needed(data, 1, 0)
    root = math.sqrt(per_point**2 + 4 * BYTES_PER_POINT_PAIR * memory)
    return int((root - per_point) / (2 * BYTES_PER_POINT_PAIR))


def _cover(data: Dataset, settings: Settings, diameter: float) -> Matrix:
    cover = cover_by_diameter(data, diameter, _affordable_points(data, settings.memory))
    if cover.n_seen < data.n_rows:
        found = cover.points.shape[0]
        estimate = found * data.n_rows // cover.n_seen
        require_memory(
            _bytes_needed(data, estimate),
            settings.memory,
            f"diameter={diameter:g} made {found:,} core points of the first {cover.n_seen:,} rows. "
            f"At that rate {estimate:,} points",
            "Widen diameter",
        )
    _require_room(data, settings, cover.points.shape[0], f"diameter={diameter:g}")
    return cover.points


def _choose_points(
    data: Dataset, pilot: Dataset, settings: Settings, start: Expansion | None
) -> tuple[Design, Array | None, list[Stage]]:
    n_classes, auto = int(np.count_nonzero(data.class_counts)), settings.n_core is None
    affordable = min(MAX_AUTO_POINTS, _affordable_points(data, settings.memory / 2))
    limit = settings.n_core or max(affordable, n_classes)
    if limit < n_classes:
        raise ValueError(
            f"n_core={limit} cannot give each of the {n_classes} classes a core point."
        )
    _require_room(data, settings, limit, f"A core set of {limit:,} points")
    if start is not None and start.points.shape[0] <= limit:
        points, coef = start.points, start.coef
        # Growth can fall a little short of its budget, which is no reason to start it again.
        limit = points.shape[0] if auto or points.shape[0] > 0.9 * limit else limit
    else:
        points, coef = first_points(pilot, limit, auto, settings.seed), None
    memory = settings.memory - (0 if pilot is data else pilot.n_bytes)
    design = Design.build(pilot.rows, pilot.n_rows, settings.basis(data, points), memory)
    return grow(
        design,
        settings.problem,
        coef,
        limit=limit,
        auto=auto,
        memory=memory,
        seed=settings.seed,
        progress=settings.progress,
    )


def _refine(
    pilot: Dataset, settings: Settings, design: Design, coef: Array | None
) -> tuple[Design, Array | None]:
    """Learn the points on part of the rows, and keep them only if the rest agree."""
    n_points, share, seed = len(design.basis), held_out_share(pilot.n_rows), settings.seed
    require_memory(
        48 * n_points * pilot.n_features,
        settings.memory,
        f"Refining {n_points:,} points of {pilot.n_features:,} features",
        "Lower n_core, turn refine off",
    )
    problem = settings.problem.smoothed()

    def judged(design: Design, coef: Array | None) -> tuple[float, Design, Array]:
        coef = solve_in_span(
            design.without(share, seed), problem, coef, tol=1e-3, max_iter=100
        ).coef
        return held_out_error(design, problem, coef, share, seed), design, coef

    before = judged(design, coef)
    learn = partial(
        learn_points,
        basis=design.basis,
        coef=before[2],
        problem=problem,
        radius=pilot.radius,
        seed=seed,
        progress=_portable(pilot, settings).progress,
    )
    points, coef = pilot.rows.derive(partial(without_held_out, share=share, seed=seed)).apply(learn)
    after = judged(
        Design.build(pilot.rows, pilot.n_rows, design.basis.at(points), settings.memory // 2), coef
    )
    return (after if after[0] < before[0] else before)[1:]


def _solve(data: Dataset, settings: Settings, basis: Basis, coef: Array | None) -> Trained:
    if settings.solver == "auto":
        return _solve_design(
            Design.build(data.rows, data.n_rows, basis, settings.memory), settings, coef
        )
    schedule = svrg.plan(
        data, basis.kernel, settings.problem, settings.step_size, settings.epoch_length
    )
    default_tol = np.clip(settings.tolerance(data.n_rows, len(basis)), 1e-4, 1e-3)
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


def _solve_design(design: Design, settings: Settings, coef: Array | None) -> Trained:
    tol = settings.tolerance(design.n_rows, len(design.basis))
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
    return Trained(expansion, solution.objectives, solution.converged)


def _train_exact(data: Dataset, settings: Settings, start: Expansion | None) -> Trained:
    tol = settings.tolerance(data.n_rows, data.n_rows)
    solve = partial(
        solve_exact,
        kernel=settings.kernel,
        problem=settings.problem,
        start=start,
        tol=min(tol, 1e-3) if settings.tol is None else tol,
        max_iter=settings.max_iter,
        memory=settings.memory,
        progress=_portable(data, settings).progress,
    )
    return _trained(*data.rows.apply(solve))
