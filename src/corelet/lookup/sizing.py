"""Cut a lookup model down to a budget of bytes, and store its numbers in 16 bits."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from corelet import policy
from corelet._types import Matrix
from corelet.lookup.columns import Columns
from corelet.lookup.member import n_linear_of, n_points_of
from corelet.model import Lookup, Mapped
from corelet.model.basis import PlainBasis
from corelet.policy import Recipe

_LEARNED = {"vectors", "values", "linear", "centre", "places", "points", "coef", "head"}
# From the richest to the leanest: a number's knots, and the dimensions of a place.
_FORMS = [
    (32, 24),
    (24, 24),
    (16, 24),
    (16, 15),
    (12, 15),
    (10, 11),
    (8, 7),
    (6, 5),
    (4, 3),
    (3, 1),
]


def is_factored(recipe: Recipe) -> bool:
    """Whether its models are curves and a matrix."""
    return not (recipe.coarse_rate or recipe.fine_rate or recipe.n_units or recipe.is_additive)


def table_bytes(recipe: Recipe, columns: Columns, n_heads: int) -> float:
    """About what one member's tables take."""
    n_lanes = recipe.rank + recipe.n_units + n_linear_of(recipe, n_heads)
    n_knots = sum(min(len(number.knots), recipe.n_knots) for number in columns.numbers)
    n_rows = len(columns.plain) + sum(len(category.features) for category in columns.categories)
    n_rows += len(columns.numbers) if is_factored(recipe) else n_knots
    return 2 * n_lanes * n_rows + 6 * n_knots + 3 * columns.width


def within(recipe: Recipe, columns: Columns, n_heads: int, budget: float) -> Recipe:
    """The recipe with as many members as fit; or one, whose tables take up to two thirds."""
    budget, n_points = budget - policy.ARCHIVE_BYTES, n_points_of(recipe, n_heads)
    whole = table_bytes(recipe, columns, n_heads) + 2 * n_points * (recipe.rank + n_heads)
    if budget >= 2 * whole and not is_factored(recipe):
        return replace(recipe, n_members=int(min(budget / whole, recipe.n_members)))
    if budget >= recipe.n_members * whole * 8:  # Side by side, factored members are multiplied out.
        return recipe
    n_inputs = (
        len(columns.numbers) + len(columns.plain) + sum(len(c.features) for c in columns.categories)
    )
    most = 0.4 if is_factored(recipe) and recipe.n_knots else 0.7
    for n_knots, rank in [(recipe.n_knots, recipe.rank), *_FORMS]:
        rank = min(rank, max(n_inputs, 1) + 4 * (not is_factored(recipe)))
        recipe = replace(
            recipe,
            n_knots=min(n_knots, recipe.n_knots),
            rank=rank,
            n_units=min(recipe.n_units, rank // 4),
        )
        if (spent := table_bytes(recipe, columns, n_heads)) <= most * budget:
            break
    fitting = int(max((budget - spent) / (2 * (rank + n_heads)), 2))
    n_points = min(fitting, 2 * n_points if is_factored(recipe) else n_points)
    length = recipe.length * (2 if is_factored(recipe) else 1)
    return replace(recipe, n_members=1, n_points=n_points, most_points=n_points, length=length)


def in_16_bits(machine: Lookup | Mapped, X: Matrix) -> Lookup | Mapped:
    """With numbers of 16 bits, or else of 32, if those give these rows nearly the same scores."""
    scores = machine.scores(X, PlainBasis)
    for kind in (np.float16, np.float32):
        with np.errstate(all="ignore"):
            short: Lookup | Mapped = _rounded(machine, kind)
            if np.abs(short.scores(X, PlainBasis) - scores).mean() <= 0.003 * scores.std():
                return short
    return machine


def _rounded(part: Any, kind: Any) -> Any:
    changes = {}
    for name in (field.name for field in fields(part) if field.init):
        value = getattr(part, name)
        if is_dataclass(value) and name != "kernel":
            changes[name] = _rounded(value, kind)
        elif name in _LEARNED and np.abs(value).max(initial=0) < np.finfo(kind).max:
            changes[name] = value.astype(kind).astype(np.float32)
    return replace(part, **changes)
