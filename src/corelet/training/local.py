"""Kernel ridge in cells of mapped rows: the automatic models' way to spend many points."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corelet import policy
from corelet._types import Array
from corelet.kernels import Basis, Kernel, nearest_point
from corelet.model import Cells
from corelet.problem.tasks import Task
from corelet.rows import Block, Dataset, parallel_map, split
from corelet.solvers.ridge import solve_ridge
from corelet.training.cells import Partition, fit_cells, partition
from corelet.training.parts import Part
from corelet.training.settings import Settings

# Widths as gamma times the mean squared distance in a cell, and penalties; the first is tried
# first.
_WIDTHS, _PENALTIES = (0.3, 0.03, 3.0), (0.03, 0.3, 0.003)


@dataclass(frozen=True)
class Ridge:
    """A kernel and a penalty."""

    kernel: Kernel
    penalty: float


def _fit_cell(rows: Block, number: int, ridge: Ridge, task: Task, weight_unit: float) -> Part:
    if len(rows) > policy.MAX_RIDGE_ROWS:  # Many rows at one place, which no cell can part.
        rows = rows.thin(policy.MAX_RIDGE_ROWS / len(rows), number)
    X, targets = rows.X.astype(np.float32), task.targets(rows.y).astype(float)
    if not (varies := (targets != targets[0]).any(axis=0)).any():
        return Part(X[:1], np.column_stack([0 * targets[0], targets[0]]), rows.index[:1], 0.0, True)
    coef = np.zeros((len(varies), len(rows) + 1), np.float32)
    coef[:, -1] = targets[0]
    gram = Basis(ridge.kernel, X, np.float64).gram()
    coef[varies] = solve_ridge(gram, targets[:, varies], rows.weight / weight_unit, ridge.penalty)
    return Part(X, coef, rows.index, 0.0, True)


def _partition(data: Dataset, settings: Settings) -> Partition:
    rows = data.n_rows if data.n_rows <= policy.EXACT_ROWS else policy.RIDGE_CELL_ROWS
    return partition(data, settings, rows, policy.RIDGE_WIDENING)


def train_ridge_cells(data: Dataset, settings: Settings, ridge: Ridge) -> Cells:
    """Every cell's machine."""
    make = partial(
        _fit_cell, ridge=ridge, task=settings.problem.task, weight_unit=data.typical_weight
    )
    return fit_cells(
        data, replace(settings, kernel=ridge.kernel), _partition(data, settings), make, "float64"
    )[0]


class Trial:
    """A few cells, on which settings are compared at a small share of the cost of them all."""

    def __init__(self, rows: Block, held: Block, settings: Settings) -> None:
        data = Dataset.scan(split(rows), np.arange(settings.problem.task.n_strata))
        cells = _partition(data, settings)
        self._task = settings.problem.task
        self._unit = data.typical_weight
        homes = nearest_point(held.X, cells.centres)[0]
        tried = cells.spread(policy.RIDGE_TRIAL_CELLS)
        self._cells = [rows[np.searchsorted(rows.index, cells.members[cell])] for cell in tried]
        self._held = [held[homes == cell] for cell in tried]
        # Which held-out rows are scored, in the order of their scores.
        self.rows = np.concatenate([np.flatnonzero(homes == cell) for cell in tried])
        self._spread = (
            float(np.median([2 * cell.X.var(axis=0).sum() for cell in self._cells])) or 1.0
        )

    def scores(self, ridge: Ridge) -> Array:
        """The scores of the held-out rows in these cells."""

        def score(at: int) -> Array:
            part = _fit_cell(self._cells[at], at, ridge, self._task, self._unit)
            basis = Basis(ridge.kernel, part.points, np.float64)
            return np.asarray(basis.combine(self._held[at].X, part.coef[:, :-1]) + part.coef[:, -1])

        return np.vstack(parallel_map(score, range(len(self._cells))))

    def first(self) -> Ridge:
        """The Laplace kernel, at the width and penalty that suit most tables."""
        return Ridge(Kernel("matern", _WIDTHS[0] / self._spread, nu=0.5), _PENALTIES[0])

    def neighbours(self, best: Ridge, what: str) -> list[Ridge]:
        """Other values of one setting: "penalty", "smoothness" or "width"."""
        if what == "penalty":
            return [replace(best, penalty=penalty) for penalty in _PENALTIES[1:]]
        if what == "smoothness":
            return [replace(best, kernel=replace(best.kernel, nu=1.5))]
        return [
            replace(best, kernel=replace(best.kernel, gamma=width / self._spread))
            for width in _WIDTHS[1:]
        ]
