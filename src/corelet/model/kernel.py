"""The kernels and their slopes, as functions of one number.

That number is ``t = gamma * |x - z|^2`` for the isotropic kernels, so Matérn's length scale is
``1 / sqrt(2 * gamma)`` and it tends to RBF as ``nu`` grows. For the others ``t = gamma * x.z``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

KERNEL_NAMES = ("rbf", "matern", "poly", "linear")
# Taken from a tail, this gives an order that no other kernel has.
RATIONAL = 10


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters, named as in ``SVC``; ``nu`` is Matérn's smoothness."""

    name: str = "rbf"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    nu: float = 1.5

    @property
    def isotropic(self) -> bool:
        """Whether it is a decreasing function of distance that starts at 1."""
        return self.name in ("rbf", "matern", "rational")

    @property
    def scale(self) -> float:
        """What multiplies the squared distance or the inner product."""
        return 1.0 if self.name == "linear" else self.gamma

    @property
    def order(self) -> int:
        """``2 * nu`` for Matérn, 0 for RBF, and its tail less 10 for the rational kernel."""
        if self.name == "rational":
            return self.degree - RATIONAL
        return round(2 * self.nu) if self.name == "matern" else 0

    def polynomial(self, t: Any, *, slope: bool = False) -> Any:
        """The value, or its derivative in ``t``, of a kernel that is not isotropic."""
        degree, coef0 = (1, 0.0) if self.name == "linear" else (self.degree, self.coef0)
        return degree * (t + coef0) ** (degree - 1) if slope else (t + coef0) ** degree

    def at_distance(self, distance: float) -> float:
        """An isotropic kernel's value between two points this far apart."""
        return float(profile(np.array([self.gamma * distance**2]), self.order, False)[0])


def profile(t: Any, order: int, slope: bool) -> Any:
    """The value, or its derivative in ``t``, of an isotropic kernel."""
    if order < 0:
        value, in_t = rational(t, order + RATIONAL)
        return in_t if slope else value
    t = at_least(t, 0.0)  # Rounding can leave a squared distance just under zero.
    if order == 0:
        return -decay(t) if slope else decay(t)
    s = root(like(2 * order, t) * t)
    one = like(1, t)
    if order == 1:  # Its slope is unbounded at the cusp.
        return decay(s) * (-one / at_least(s, 1e-3) if slope else one)
    if order == 3:
        return decay(s) * (like(-3, t) if slope else one + s)
    return decay(s) * (like(-5 / 3, t) * (one + s) if slope else one + s + s * s * like(1 / 3, t))


def rational(t: Any, tail: int) -> tuple[Any, Any]:
    """The lookup model's kernel ``(1 + t / tail) ** -tail``, and its slope.

    It needs no exponential. The tail is 1, 2 or 4, towards RBF; or -4, where it ends at ``t = 4``.
    """
    if tail < 0:
        base = at_least(like(1, t) + t * like(1 / tail, t), 0.0)
        cube = base * base * base
        return cube * base, -cube
    base = like(tail, t) / (like(tail, t) + at_least(t, 0.0))
    value = base * base if tail > 1 else base
    value = value * value if tail > 2 else value
    return value, -value * base


# The formula is written with these four, so the same lines serve arrays, tensors, exported graphs
# and, through the overloads in ``kernels/elementary.py``, compiled loops.


def decay(x: Any) -> Any:
    """``exp(-x)`` for ``x >= 0``."""
    return np.exp(-x) if isinstance(x, np.ndarray) else (-x).exp()


def root(x: Any) -> Any:
    """The square root."""
    return np.sqrt(x) if isinstance(x, np.ndarray) else x.sqrt()


def at_least(x: Any, floor: float) -> Any:
    """``max(x, floor)``, in the precision of ``x``."""
    return np.maximum(x, floor) if isinstance(x, np.ndarray) else x.clamp(min=floor)


def like(constant: float, x: Any) -> Any:
    """A constant in the precision of ``x``; a bare one would widen a compiled loop to float64."""
    return constant
