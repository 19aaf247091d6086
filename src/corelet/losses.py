"""Losses of the margin ``u = y * f(x)``, with their derivatives and constants.

All are one family: zero between two margins, quadratic outside them, and linear once the slope
reaches a cap. The hinge is the member whose slope jumps straight to the cap.
"""

import math
from typing import NamedTuple

import numpy as np

from corelet._compile import compiled, formula
from corelet._types import Array


class Loss(NamedTuple):
    """Charges margins under ``low`` and over ``high``, with a curvature on each side."""

    low: float
    low_curvature: float
    high: float = math.inf
    high_curvature: float = 0.0
    max_slope: float = math.inf

    @property
    def smooth(self) -> bool:
        """Whether the slope is continuous."""
        return math.isfinite(self.low_curvature)

    def rounded(self, width: float) -> "Loss":
        """The hinge with its corner rounded over this width; it never exceeds the hinge."""
        return self._replace(low_curvature=self.max_slope / width)

    def smoothness(self, strength: float) -> float:
        """``L`` of ``|w|^2 / 2 + strength * mean(loss)``, for features of unit length."""
        return 1 + strength * max(self.low_curvature, self.high_curvature)

    def norm_bound(self, strength: float, feature_norm: float = 1.0) -> float:
        """``H``: no optimum of that objective is longer."""
        if self.smooth:
            return math.sqrt(strength / 2)
        return min(strength * feature_norm, math.sqrt(strength))

    def slope_bound(self, strength: float, radius: float) -> float:
        """``A``: the largest ``strength * |slope|`` for margins within the radius."""
        return strength * float(np.abs(self.at(np.array([-radius, radius]))[1]).max())

    def at(self, margins: Array) -> tuple[Array, Array, Array]:
        """The value, slope and curvature at each margin."""
        terms = _evaluate_all(self, np.ascontiguousarray(margins, dtype=float).ravel())
        value, slope, curvature = terms.reshape(3, *margins.shape)
        return value, slope, curvature


def hinge() -> Loss:
    """``max(1 - u, 0)``."""
    return Loss(1.0, math.inf, max_slope=1.0)


def odm(theta: float, mu: float) -> Loss:
    """``(max(1 - theta - u, 0)^2 + mu * max(u - 1 - theta, 0)^2) / (1 - theta)^2``."""
    curvature = 2 / (1 - theta) ** 2
    return Loss(1.0 - theta, curvature, 1.0 + theta if mu else math.inf, mu * curvature)


def squared_hinge() -> Loss:
    """``max(1 - u, 0)^2``."""
    return odm(0.0, 0.0)


@formula
def evaluate(loss: Loss, margin: float) -> tuple[float, float, float]:
    """The value, slope and curvature at one margin."""
    if margin > loss.high:
        excess = margin - loss.high
        return (
            loss.high_curvature * excess**2 / 2,
            loss.high_curvature * excess,
            loss.high_curvature,
        )
    if margin > loss.low:
        return 0.0, 0.0, 0.0
    shortfall, bend = loss.low - margin, loss.max_slope / loss.low_curvature
    if shortfall >= bend:
        return loss.max_slope * (shortfall - bend / 2), -loss.max_slope, 0.0
    return (
        loss.low_curvature * shortfall**2 / 2,
        -loss.low_curvature * shortfall,
        loss.low_curvature,
    )


@compiled
def _evaluate_all(loss: Loss, margins: Array) -> Array:
    terms = np.empty((3, len(margins)))
    for i in range(len(margins)):
        terms[0, i], terms[1, i], terms[2, i] = evaluate(loss, margins[i])
    return terms


def head_classes(n_classes: int) -> Array:
    """The class that each one-vs-rest head takes as positive; two classes need one head."""
    return np.arange(n_classes) if n_classes > 2 else np.array([1])


def signs(y: Array, heads: Array) -> Array:
    """+1 where a row is of a head's class and -1 elsewhere, shape (rows, heads)."""
    return np.where(y[:, None] == heads, 1.0, -1.0)


def decide(scores: Array) -> Array:
    """The class number that the heads' scores choose for each row."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def lead(scores: Array, y: Array) -> Array:
    """Each row's margin over its best wrong class: positive when the row is classified right."""
    if scores.shape[1] == 1:
        return np.asarray(np.where(y == 1, scores[:, 0], -scores[:, 0]))
    own = y[:, None] == np.arange(scores.shape[1])
    return np.asarray((scores[own] - np.where(own, -np.inf, scores).max(axis=1)) / 2)
