"""The training objective in the span of the core points, as one fused pass over the rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from corelet._compile import compiled, formula
from corelet._types import Array
from corelet.losses import Loss, evaluate, head_classes, signs
from corelet.rows import Block, Rows


@dataclass(frozen=True)
class Problem:
    """For each head, minimise ``|w|^2 / 2 + C * sum(weight * loss(y * (w.phi(x) + b)))``."""

    loss: Loss
    C: float
    n_classes: int
    fit_intercept: bool = True

    @property
    def heads(self) -> Array:
        """The positive class of each head."""
        return head_classes(self.n_classes)

    def smoothed(self, width: float = 1.5) -> "Problem":
        """The same problem, but with a hinge's corner rounded over this width."""
        return self if self.loss.smooth else replace(self, loss=self.loss.rounded(width))


@dataclass(frozen=True)
class Solution:
    """Coefficients of shape (heads, points + 1), the intercept last, and how they were reached."""

    coef: Array
    objectives: list[float]
    converged: bool


class Totals(NamedTuple):
    """Weighted sums over the rows, one entry a head."""

    loss: Array
    gradient: Array
    n_curved: Array
    # How far the true hinge lies above the tangents of its rounded form.
    rounding: Array


@formula
def _above_tangent(loss: Loss, margin: Any, slope: Any) -> Any:
    return (loss.low - margin) * (1 + slope / loss.max_slope)


@compiled
def _fused_pass(
    features: Array, y: Array, weight: Array, coef: Array, bias: Array, heads: Array, loss: Loss
) -> tuple[Array, Array]:
    """Margins, loss and gradient from a single read of the kernel values."""
    n_rows, n_points = features.shape
    real = features.dtype.type
    gradient = np.zeros_like(coef)
    sums = np.zeros((4, len(heads)))
    last = n_rows - 1
    for first in range(0, n_rows, 4):
        # Four rows at a time share each load of the coefficients.
        a, b = features[first], features[min(first + 1, last)]
        c, d = features[min(first + 2, last)], features[min(first + 3, last)]
        for head in range(len(heads)):
            w, head_gradient = coef[head], gradient[head]
            dot_a = dot_b = dot_c = dot_d = real(0)
            for j in range(n_points):
                dot_a += a[j] * w[j]
                dot_b += b[j] * w[j]
                dot_c += c[j] * w[j]
                dot_d += d[j] * w[j]
            dots = (dot_a, dot_b, dot_c, dot_d)
            for i in range(first, min(first + 4, n_rows)):
                sign = 1.0 if y[i] == heads[head] else -1.0
                margin = sign * (dots[i - first] + bias[head])
                value, slope, curvature = evaluate(loss, margin)
                if weight[i] == 0 or (slope == 0 and curvature == 0):
                    continue
                pull = weight[i] * sign * slope
                sums[0, head] += weight[i] * value
                sums[1, head] += pull
                sums[2, head] += curvature > 0
                sums[3, head] += weight[i] * _above_tangent(loss, margin, slope)
                row, factor = features[i], real(pull)
                for j in range(n_points):
                    head_gradient[j] += factor * row[j]
    return sums, gradient


def _block_totals(
    block: Block, coef: Array, bias: Array, heads: Array, loss: Loss
) -> tuple[Array, Array]:
    if isinstance(block.X, np.ndarray):
        sums, gradient = _fused_pass(block.X, block.y, block.weight, coef, bias, heads, loss)
        return sums, gradient.astype(float, copy=False)
    # On a device the two products are GEMMs, and only margins and slopes cross over.
    sign, weight = signs(block.y, heads), block.weight
    margin = sign * (block.X @ coef.T + bias)
    value, slope, curvature = loss.at(margin)
    pull = weight[:, None] * sign * slope
    excess = _above_tangent(loss, margin, slope) * (slope != 0)
    sums = np.array(
        [weight @ value, pull.sum(axis=0), (curvature[weight > 0] > 0).sum(axis=0), weight @ excess]
    )
    return sums, (pull.T @ block.X).astype(float)


def totals(features: Rows, coef: Array, heads: Array, loss: Loss, dtype: np.dtype) -> Totals:
    """One pass over rows whose columns are kernel values at the core points."""
    weights, bias = np.ascontiguousarray(coef[:, :-1], dtype), coef[:, -1].copy()
    sums, gradient = features.sum(
        partial(_block_totals, coef=weights, bias=bias, heads=heads, loss=loss)
    )
    return Totals(sums[0], np.column_stack([gradient, sums[1]]), sums[2], sums[3])


def scores(features: Array, coef: Array) -> Array:
    """Each head's decision value, from kernel values."""
    return np.asarray(features @ coef[:, :-1].T.astype(features.dtype) + coef[:, -1])


def margins(block: Block, coef: Array, heads: Array) -> Array:
    """Each head's margin, from a block of kernel values."""
    return np.asarray(signs(block.y, heads) * scores(block.X, coef))
