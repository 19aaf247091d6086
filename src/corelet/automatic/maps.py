"""Candidates that learn a map of the columns together with a few points."""

from dataclasses import replace
from functools import partial

import numpy as np

from corelet import policy
from corelet._types import silent
from corelet.automatic.candidate import Search
from corelet.automatic.contest import Entry
from corelet.kernels import Basis
from corelet.maps.geometry import Recipe, learn_geometry
from corelet.model import Expansion, Machine, Mapped, Sum
from corelet.model.maps import CurvedMap, Patches, Projection
from corelet.model.parts import leaves
from corelet.model.schema import machine_bytes
from corelet.problem.tasks import Supervised
from corelet.rows import Block, Dataset, parallel_map, seeds


class LearnedMaps:
    """On several folds, an entry is the mean of their machines."""

    def enter(self, search: Search, earlier: list[Entry]) -> list[Entry]:
        front, task = search.front, search.contest.task
        if isinstance(front, Patches) or (isinstance(front, Projection) and not len(front.kept)):
            return []
        recipes = _recipes(search.rows[search.folds[0].train], task, search.budget)
        jobs = [(recipe, at) for recipe in recipes.values() for at in range(len(search.folds))]
        fitted = iter(parallel_map(lambda job: _learn(search, *job, shown=job is jobs[0]), jobs))
        entries = []
        for name in recipes:
            machines: list[Machine] = [next(fitted) for _ in search.folds]
            machine, share = machines[0], np.full(len(machines), 1 / len(machines))
            if len(machines) > 1 and len(machines) * machine_bytes(machine) <= search.budget:
                machine = Sum(tuple(machines), share, np.zeros(task.n_heads))
            scores, n_bytes = search.scores(machines), machine_bytes(machine)
            entries.append(Entry(name, machine, scores, n_bytes, partial(_as_learned, machine)))
        return entries


def _as_learned(machine: Machine, data: Dataset) -> Machine:
    return machine


def _learn(search: Search, recipe: Recipe, at: int, shown: bool) -> Mapped:
    rows, held = (search.rows[part] for part in search.folds[at])
    settings, seed = search.settings, seeds.stream(search.settings.seed, "map", at)
    # A few held-out rows that also stopped the descent would flatter it.
    if len(search.folds) > 1:
        inner = replace(settings.validation, splits=None).folds(rows, 7, seed)
        rows, held = (rows[part] for part in inner[0]) if inner else (rows, rows)
    progress = settings.progress if shown else silent
    return _narrowed(learn_geometry(rows, held, search.contest.task, recipe, seed, progress), held)


def _narrowed(machine: Mapped, held: Block) -> Mapped:
    """With numbers of 16 bits, or else of 32, if those give nearly the same scores."""
    (inner,), mapping, X = leaves(machine), machine.map, held.X[:300]
    assert isinstance(inner, Expansion) and isinstance(mapping, CurvedMap)
    scores = machine.scores(X, Basis)
    for kind in (np.float16, np.float32):
        with np.errstate(all="ignore"):
            values, linear, points, coef = (
                a.astype(kind).astype(np.float32)
                for a in (mapping.values, mapping.linear, inner.points, inner.coef)
            )
            centre = mapping.centre.astype(kind).astype(np.float32)
            narrow = Mapped(
                replace(mapping, values=values, linear=linear, centre=centre),
                replace(inner, points=points, coef=coef),
            )
            if (
                np.isfinite(centre).all()
                and np.abs(narrow.scores(X, Basis) - scores).mean() <= 0.005 * scores.std()
            ):
                return narrow
    return machine


def _recipes(rows: Block, task: Supervised, budget: float) -> dict[str, Recipe]:
    """A smooth map and one that suits steps, or for wide rows one of low rank."""
    n_rows, width = rows.X.shape
    n_steps = int(np.clip(policy.MAP_EPOCHS * n_rows / 256, 60, policy.MAP_STEPS))
    n_points = int(
        np.clip(
            n_rows // 25, 2 * task.n_strata, max(policy.MAP_POINTS, min(14 * task.n_heads, 512))
        )
    )
    smooth = Recipe(
        n_points,
        policy.MAP_RANK,
        n_steps,
        batch=min(256, n_rows),
        rate=2.0 if task.n_heads < 5 else 4.0,
    )
    recipes = {"smooth map": smooth, "stepped map": replace(smooth, n_free_knots=64)}
    if width >= policy.WIDE:
        recipes = {"low-rank map": replace(smooth, n_knots=0, rank=32, noise=0.5, rate=3.0)}
    if (
        budget < np.inf
    ):  # With no cells to turn to, a second recipe spends all the budget on points.
        first = next(iter(recipes.values()))
        most = int(np.clip(n_rows // 25, first.n_points, policy.MAX_MAP_POINTS))
        recipes["map of many points"] = replace(first, n_points=most, n_steps=n_steps * 3 // 2)
    sized = {name: _within(recipe, rows, task, budget) for name, recipe in recipes.items()}
    names = {recipe: name for name, recipe in reversed(sized.items())}  # Equal ones are run once.
    return {f"{name}, rank {min(recipe.rank, width)}": recipe for recipe, name in names.items()}


def _within(recipe: Recipe, rows: Block, task: Supervised, budget: float) -> Recipe:
    """The recipe cut down until its 16-bit numbers fit: first knots, then rank, then points."""
    if budget == np.inf:
        return recipe
    sample = rows.X[:2000]
    n_values = np.array([len(np.unique(column)) for column in sample.T])
    budget -= policy.MAP_OVERHEAD_BYTES + 3 * rows.X.shape[1]

    def knot_bytes(recipe: Recipe) -> int:
        return 6 * sum(
            np.minimum(n_values[n_values > 2], n).sum()
            for n in (recipe.n_knots, recipe.n_free_knots)
        )

    while knot_bytes(recipe) > max(budget, 0) / 4:
        recipe = replace(
            recipe, n_knots=_halved(recipe.n_knots), n_free_knots=_halved(recipe.n_free_knots)
        )
    numbers = (budget - knot_bytes(recipe)) / 2
    n_inputs = max(int((n_values > 1).sum() + (n_values > 2).sum() * bool(recipe.n_free_knots)), 1)
    rank = int(
        np.clip(0.4 * numbers / n_inputs, 1, min(recipe.rank, policy.SMALL_MAP_RANK, n_inputs))
    )
    spent = rank + bool(recipe.n_free_knots)
    n_points = int(
        np.clip((numbers - n_inputs * spent) / (spent + task.n_heads), 2, recipe.n_points)
    )
    return replace(recipe, rank=rank, n_points=n_points)


def _halved(n_knots: int) -> int:
    return n_knots // 2 if n_knots > 6 else 0
