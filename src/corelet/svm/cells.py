"""Local SVMs: divide the space into k-means cells, and fit a small machine in each.

1. Run k-means on a sample, with one centre for about every ``CELL_ROWS`` rows.
2. Give each row to the cell of its nearest centre, and also to every cell whose centre is nearly as
   near. Cells thus overlap, and each sees across its border. The *widening* is the mean number of
   cells that learn from a row.
3. Solve each cell separately: exactly where that is affordable, or else on a core set.

A new row is scored by the machine of its nearest centre alone. Cells have a fixed size, so the time
to solve them all grows linearly with the rows.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corelet._types import Array, Matrix
from corelet.core.kernels import Basis, Kernel, as_points
from corelet.core.kmeans import kmeans
from corelet.core.problem import Problem
from corelet.core.rows import Block, Dataset, block_slices, parallel_map, seeds
from corelet.model import Cells, Expansion
from corelet.svm.parts import (
    Part,
    PartFitter,
    fit_parts,
    max_exact_rows,
    part_settings,
    solve_exactly,
    solve_on_core_set,
    wants_core_sets,
)
from corelet.svm.policy import EXACT_ROWS, MAX_PAIRED_CLASSES
from corelet.svm.settings import Settings
from corelet.svm.stages import Trained

# The rows of a cell, before overlap. Its Gram matrix stays in the processor's cache, and its cost
# for each row is constant.
CELL_ROWS = 700
# A cell learns from this multiple of its rows, so that the rows at its border have neighbours.
CELL_WIDENING = 1.2
# The rows of a cell in regression. Errors are largest at a border, so these cells are larger.
NUMBER_CELL_ROWS = 1000
# The widening in regression, where cells overlap more for the same reason.
NUMBER_WIDENING = 3.0
# The widening where classes are many and small. Most lie on a border, so cells overlap much more.
MANY_CLASSES_WIDENING = 3.5
# Past this many rows a cell is cheaper to solve on a core set.
MAX_EXACT_CELL = 6000
# In regression that comes later. With cells of 6,000 to 7,000 rows on core sets, fits took up to
# three times as long.
MAX_EXACT_NUMBER_CELL = 9000
# The rows that k-means samples for each cell.
_SAMPLE_PER_CELL = 40
# The fewest rows that k-means samples in all.
_MIN_SAMPLE = 2000
# The rounds of k-means that place the centres.
_KMEANS_ROUNDS = 4
# The most rows on which the overlap is measured.
_PROBE_ROWS = 2000


@dataclass(frozen=True)
class Partition:
    """Overlapping cells, the largest first."""

    # Shape (n_cells, n_features).
    centres: Matrix
    # For each cell, the sorted positions of the rows that its machine learns from.
    members: list[Array]

    def spread(self, count: int) -> Array:
        """The indices of at most ``count`` cells, evenly spaced from the large to the small."""
        with_extremes = np.linspace(0, len(self.members) - 1, count + 2).astype(int)
        return np.unique(with_extremes[1:-1])


def partition(data: Dataset, settings: Settings, cell_rows: int, widening: float) -> Partition:
    """Make k-means cells of about ``cell_rows`` rows, and widen them by their neighbours' rows."""
    n_cells = max(round(data.n_rows / cell_rows), 1)
    seed = seeds.stream(settings.seed, "cells")
    chance = max(_SAMPLE_PER_CELL * n_cells, _MIN_SAMPLE) / data.n_rows
    sample = data.rows.sample(np.full(len(data.strata), chance), seed)
    dtype = settings.precision(data)
    centres_seed = seeds.stream(seed, "centres")
    centres, reach = sample.apply(
        partial(_find_centres, n_cells=n_cells, widening=widening, dtype=dtype, seed=centres_seed)
    )

    metric = Basis(Kernel(), centres, dtype)
    memberships = list(data.rows.map(partial(_memberships, metric=metric, reach=reach)))
    positions, cells = map(np.concatenate, zip(*memberships, strict=True))
    # NumPy sorts narrow integers by radix, which is faster.
    by_cell = np.argsort(cells.astype(np.min_scalar_type(len(metric))), kind="stable")
    counts = np.bincount(cells, minlength=len(metric))
    members = np.split(positions[by_cell], np.cumsum(counts)[:-1])

    # Empty cells are dropped. The largest go first, so that the threads finish together.
    largest_first = np.argsort(-counts, kind="stable")
    kept = largest_first[: np.count_nonzero(counts)]
    return Partition(centres[kept], [members[cell] for cell in kept])


def _find_centres(
    sample: Block, n_cells: int, widening: float, dtype: np.dtype, seed: int
) -> tuple[Matrix, Array]:
    """Return the centres, shape (n_cells, n_features), and their reach, shape (n_cells,).

    A row joins every cell whose squared distance exceeds that of its nearest cell by at most the
    nearest cell's reach. The reach is set so that a row joins ``widening`` cells on average.
    """
    X = as_points(sample.X)
    unweighted = replace(sample, weight=np.ones(len(sample)))
    centres = kmeans(unweighted, n_cells, _KMEANS_ROUNDS, seed)
    metric = Basis(Kernel(), centres, dtype)
    nearest = parallel_map(lambda rows: metric.nearest(X[rows]), block_slices(len(sample)))
    home_cells, squared_distances = map(np.concatenate, zip(*nearest, strict=True))

    # Cells are narrow where rows are dense, so each cell's unit is its mean squared radius.
    counts = np.maximum(np.bincount(home_cells, minlength=len(metric)), 1)
    squared_radii = np.bincount(home_cells, squared_distances, len(metric)) / counts

    # How much farther each centre is than a row's nearest one, shape (n_probe_rows, n_cells).
    stride = -(-len(sample) // _PROBE_ROWS)
    probe = slice(None, None, stride)
    excess = metric.distances(X[probe]) - squared_distances[probe, None]
    relative_excess = excess / np.maximum(squared_radii, 1e-30)[home_cells[probe], None]

    # The threshold under which lie ``widening`` entries for each row.
    rank = min(int(widening * len(relative_excess)), relative_excess.size - 1)
    threshold = np.partition(relative_excess.ravel(), rank)[rank]
    return centres, np.maximum(threshold, 0) * squared_radii


def _memberships(block: Block, metric: Basis, reach: Array) -> tuple[Array, Array]:
    """Return two arrays of equal length: a row's position, and a cell that learns from that row."""
    rows, cells = metric.nearly_nearest(block.X, reach)
    return block.index[rows], cells


def cell_size(problem: Problem) -> tuple[int, float]:
    """Return the rows of a cell before overlap, and the widening, that suit this problem."""
    if problem.loss.on_residual:
        return NUMBER_CELL_ROWS, NUMBER_WIDENING
    if problem.task.n_heads > MAX_PAIRED_CLASSES:
        return CELL_ROWS, MANY_CLASSES_WIDENING
    return CELL_ROWS, CELL_WIDENING


def train_cells(data: Dataset, settings: Settings, cells: Partition | None = None) -> Trained:
    """Fit an SVM in every cell. The cells are made here unless they are passed in."""
    if cells is None:
        cell_rows, widening = cell_size(settings.problem)
        cells = partition(data, settings, cell_rows, widening)
    dtype = settings.precision(data)
    fit_cell = partial(_fit_cell, settings=part_settings(data, settings), dtype=dtype)
    machine, parts = fit_cells(data, settings, cells, fit_cell, dtype.name)
    objective = sum(part.objective for part in parts)
    return Trained(machine, [objective], all(part.converged for part in parts))


def fit_cells(
    data: Dataset, settings: Settings, cells: Partition, fit_cell: PartFitter, precision: str
) -> tuple[Cells, list[Part]]:
    """Run ``fit_cell`` in every cell, and return the assembled machine and its parts.

    A head that has only an intercept in a cell is stored as a constant there.
    """
    parts = fit_parts(data, settings, cells.members, fit_cell, "Solving the cells")
    # These two have shape (n_cells, n_heads).
    is_active = np.array([part.coef[:, :-1].any(axis=1) for part in parts])
    constants = np.where(is_active, 0, [part.coef[:, -1] for part in parts])
    expansions = tuple(
        Expansion(settings.kernel, part.points, part.coef[active_heads], precision)
        for part, active_heads in zip(parts, is_active, strict=True)
    )
    return Cells(cells.centres, expansions, is_active, constants), parts


def _fit_cell(rows: Block, part_index: int, settings: Settings, dtype: np.dtype) -> Part:
    """Fit one cell: exactly, or on a core set where that is asked for or cheaper."""
    problem = settings.problem
    targets = problem.task.targets(rows.y)
    # A head whose target is constant here, as for an absent class, just predicts that constant.
    # The one-class machine's target is always constant, but it needs solving all the same.
    needs_solving = (targets != targets[0]).any(axis=0) | bool(problem.intercept_cost)
    n_heads = len(needs_solving)
    if not needs_solving.any():
        constants = np.column_stack([np.zeros(n_heads), targets[0]])
        return Part(as_points(rows.X[:1]), constants, rows.index[:1], 0.0, True)

    part = None
    largest_cell = MAX_EXACT_NUMBER_CELL if problem.loss.on_residual else MAX_EXACT_CELL
    max_rows = min(max_exact_rows(settings, dtype), largest_cell)
    if len(rows) <= max_rows and not wants_core_sets(settings, len(rows)):
        part = _solve_cell_exactly(rows, targets[:, needs_solving], settings, dtype)
    if part is None or not part.converged:
        n_core = settings.n_core or _fallback_core_size(settings, len(rows))
        part = solve_on_core_set(rows, replace(settings, n_core=n_core))
        part = part._replace(coef=part.coef[needs_solving])

    coef = np.zeros((n_heads, part.coef.shape[1]))
    coef[:, -1] = targets[0]
    coef[needs_solving] = part.coef
    return part._replace(coef=coef)


def _solve_cell_exactly(rows: Block, targets: Array, settings: Settings, dtype: np.dtype) -> Part:
    """Solve for ``targets``, shape (n_rows, n_heads): those of the heads that need solving."""
    has_two_classes = targets.shape[1] == 2 and not settings.problem.loss.on_residual
    if not has_two_classes:
        return solve_exactly(rows, targets, settings, dtype)
    # With just two classes in the cell, the second head is the negative of the first.
    part = solve_exactly(rows, targets[:, :1], settings, dtype)
    return part._replace(coef=np.vstack([part.coef, -part.coef]))


def _fallback_core_size(settings: Settings, n_rows: int) -> int | None:
    """The ``n_core`` of a cell that is not solved exactly, or None to let its core set grow.

    A small cell needs an explicit size, or it would be solved exactly again. The dual solver
    crawls on a very smooth kernel, which is just where few points suffice.
    """
    if n_rows <= EXACT_ROWS and settings.diameter is None:
        return max(n_rows // 4, 1)
    return None
