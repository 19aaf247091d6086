"""What a student learns from: real rows and mixtures of them, with the teacher's answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from corelet import policy
from corelet._types import Array, Matrix
from corelet.lookup import steps
from corelet.model.outputs import log_proba
from corelet.problem.tasks import Regression, Supervised
from corelet.rows import block_slices, parallel_map, stack


@dataclass(frozen=True)
class Lesson:
    """Rows with the teacher's probabilities or numbers, and weights that have a mean of 1."""

    X: Matrix
    targets: Array
    weight: Array
    loss: int

    @classmethod
    def of(cls, X: Matrix, scores: Array, weight: Array, task: Supervised) -> "Lesson":
        """From the teacher's scores."""
        targets, loss = scores, steps.loss_of(task)
        if not isinstance(task, Regression):
            targets = np.exp(log_proba(scores, 1.0))[:, -task.n_heads :]
        own = (np.ascontiguousarray(a, np.float32) for a in (targets, weight / weight.mean()))
        return cls(X, next(own), next(own), loss)


def n_lesson_rows(n_rows: int, n_values: float) -> int:
    """How many rows teach, real ones included, if each has this many values."""
    wanted = np.clip(policy.LESSON_GROWTH * n_rows, *policy.LESSON_ROWS)
    return int(max(min(wanted, policy.LESSON_VALUES / max(n_values, 1)), n_rows))


def donors(n_rows: int, n_columns: int, n_all: int, rng: np.random.Generator) -> tuple[Array, ...]:
    """For each row of a lesson: its real row, another, and which columns come from that other."""
    own, other = np.arange(n_all) % n_rows, rng.integers(n_rows, size=n_all)
    chance = rng.uniform(*policy.SWAP_CHANCE, size=(n_all, 1)).astype(np.float32)
    is_swapped = rng.random((n_all, n_columns), np.float32) < chance
    is_swapped[np.arange(n_all), rng.integers(n_columns, size=n_all)] = True
    is_swapped[:n_rows] = False
    return own, other, is_swapped


def mixed_rows(X: Matrix, columns: Array, rng: np.random.Generator) -> tuple[Matrix, Array]:
    """The rows, and after them copies with a few ``columns`` from other rows; and their sources."""
    n_all = n_lesson_rows(X.shape[0], X.size / X.shape[0])
    own, other, is_swapped = donors(X.shape[0], columns.max() + 1, n_all, rng)

    def part(at: slice) -> Matrix:
        if not sparse.issparse(X):
            return np.where(is_swapped[at][:, columns], X[other[at]], X[own[at]])
        halves = X[own[at]].tocoo(), X[other[at]].tocoo()
        for takes_swapped, half in enumerate(halves):
            half.data *= is_swapped[at][half.row, columns[half.col]] == takes_swapped
        return halves[0].tocsr() + halves[1].tocsr()

    return stack(parallel_map(part, block_slices(n_all))), own


def scores_of(teacher: Callable[[Matrix], Array], X: Matrix) -> Array:
    """The teacher's scores, on all threads."""
    return np.vstack(parallel_map(lambda part: teacher(X[part]), block_slices(X.shape[0])))
