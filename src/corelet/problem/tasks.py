"""Tasks: what a target is, which heads it needs, and how a model errs on held-out rows."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit

from corelet import policy
from corelet._types import Array


class Task(Protocol):
    """All that solvers and stages know of the targets ``y``."""

    @property
    def n_heads(self) -> int:
        """How many scores a row gets."""

    @property
    def n_strata(self) -> int:
        """How many groups of rows must each be sampled and given core points."""

    def targets(self, y: Array) -> Array:
        """What the loss compares each head's score with, shape (rows, heads)."""

    def errors(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Each row's error, and a smoother form of it that is less noisy to compare."""


@dataclass(frozen=True)
class Classification:
    """``y`` holds class numbers, which are the strata too. Each head is one against the rest."""

    n_strata: int

    @property
    def n_heads(self) -> int:
        return self.n_strata if self.n_strata > 2 else 1

    def targets(self, y: Array) -> Array:
        positive = np.arange(self.n_strata - self.n_heads, self.n_strata)
        return np.asarray(2 * (y[:, None] == positive).view(np.int8) - 1)

    def errors(self, scores: Array, y: Array) -> tuple[Array, Array]:
        margin = lead(scores, y)
        return margin <= 0, expit(-margin / policy.SOFTNESS)


def lead(scores: Array, y: Array) -> Array:
    """Each row's margin over its best wrong class: positive when the row is classified right."""
    if scores.shape[1] == 1:
        return np.asarray(np.where(y == 1, scores[:, 0], -scores[:, 0]))
    own = y[:, None] == np.arange(scores.shape[1])
    return np.asarray((scores[own] - np.where(own, -np.inf, scores).max(axis=1)) / 2)
