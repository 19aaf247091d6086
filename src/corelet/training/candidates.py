"""The machines that the automatic models choose among, each fitted on folds of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corelet import policy
from corelet._types import Array, silent
from corelet.kernels import Basis, Kernel
from corelet.maps.curves import standard_map
from corelet.maps.geometry import Recipe, learn_geometry
from corelet.model import Expansion, Machine, Mapped, Sum
from corelet.model.maps import CurvedMap, Map
from corelet.model.parts import leaves
from corelet.model.schema import machine_bytes
from corelet.problem import losses
from corelet.problem.tasks import Classification, Supervised
from corelet.rows import Block, Dataset, block_slices, join, parallel_map, seeds, split
from corelet.rows.block import random_part
from corelet.training.blending import Blend, Candidate, Judge
from corelet.training.local import Ridge, Trial, train_ridge_cells
from corelet.training.settings import Settings
from corelet.training.splitting import train


def mapped_rows(mapping: Map, block: Block) -> Block:
    """The block behind a map."""
    X = np.vstack(
        parallel_map(lambda part: mapping.transform(block.X[part]), block_slices(len(block)))
    )
    return block.with_rows(X)


def mapped_data(mapping: Map, data: Dataset, memory: float) -> Dataset:
    """The rows behind a map, kept if they fit."""
    return Dataset.scan(
        data.rows.derive(partial(mapped_rows, mapping), keep=data.n_bytes < memory / 4), data.strata
    )


@dataclass(frozen=True)
class Bench:
    """Folds of rows to fit and rows to score, and the bytes that a machine may take."""

    folds: list[tuple[Block, Block]]
    task: Supervised
    settings: Settings
    room: float

    @property
    def held(self) -> Block:
        """Every fold's held-out rows, in the order of a candidate's scores."""
        return join([held.with_rows(np.empty((len(held), 0))) for _, held in self.folds])

    def _scores(self, machines: list[Machine]) -> Array:
        def score(job: tuple[Machine, Block, slice]) -> Array:
            return job[0].scores(job[1].X[job[2]], Basis)

        pairs = zip(machines, self.folds, strict=True)
        return np.vstack(
            parallel_map(
                score,
                [(m, held, part) for m, (_, held) in pairs for part in block_slices(len(held))],
            )
        )

    def refitted(self, name: str, fit: Callable[[Dataset], Machine]) -> Candidate:
        """A candidate that ``fit`` makes of each fold, and at last of all the rows."""
        strata = np.arange(self.task.n_strata)
        machines = [fit(Dataset.scan(split(rows), strata)) for rows, _ in self.folds]
        growth = 1 + len(self.folds[0][1]) / len(self.folds[0][0])
        return Candidate(
            name, machines[0], self._scores(machines), growth * machine_bytes(machines[0]), fit
        )

    def plain(self, C: float) -> Candidate:
        """What ``CoresetSVC`` or ``CoresetSVR`` makes of the rows as they are."""
        return self.refitted(
            f"plain RBF machine, C = {C:g}", partial(_fit_plain, settings=self.settings, C=C)
        )

    def linear(self, n_kept: int) -> Candidate:
        """The linear model whose scores a ``Projection`` puts after its kept columns."""
        points = np.eye(n_kept + self.task.n_heads)[n_kept:]
        machine = Expansion(
            Kernel("linear"), points, np.eye(len(points), len(points) + 1), "float64"
        )
        return Candidate("linear model", machine, self._scores([machine] * len(self.folds)), 0)

    def learned(self) -> list[Candidate]:
        """Maps with a few points each. On several folds, a candidate is the mean of theirs."""
        recipes = _recipes(self.folds[0][0], self.task, self.room)
        jobs = [(recipe, fold) for recipe in recipes.values() for fold in range(len(self.folds))]
        fitted = iter(parallel_map(lambda job: self._learn(*job, shown=job is jobs[0]), jobs))
        candidates = []
        for name in recipes:
            machines: list[Machine] = [next(fitted) for _ in self.folds]
            machine = machines[0]
            if len(machines) > 1 and len(machines) * machine_bytes(machine) <= self.room:
                machine = Sum(
                    tuple(machines),
                    np.full(len(machines), 1 / len(machines)),
                    np.zeros(self.task.n_heads),
                )
            candidates.append(
                Candidate(name, machine, self._scores(machines), machine_bytes(machine))
            )
        return candidates

    def _learn(self, recipe: Recipe, fold: int, shown: bool) -> Mapped:
        (rows, held), seed = self.folds[fold], self.settings.seed + seeds.MAP + 2 * fold
        # A few held-out rows that also stopped the descent would flatter it.
        if len(self.folds) > 1:
            stopping, rest = (random_part(rows, 0.15, seed, aside) for aside in (True, False))
            rows, held = (rest, stopping) if len(stopping) and len(rest) else (rows, rows)
        machine = learn_geometry(
            rows, held, self.task, recipe, seed, self.settings.progress if shown else silent
        )
        return _narrowed(machine, held)

    def cells(self, best: Blend, learned: list[Candidate], judge: Judge) -> Candidate | None:
        """Ridge in cells, as a trial of maps and settings prefers; None if it adds nothing."""
        rows, held = self.folds[0]
        maps = {"ranks": standard_map(rows.X, 24)} if rows.X.shape[1] < policy.WIDE else {}
        # With several folds, a map that was learned on one has seen the others' held-out rows.
        if len(self.folds) == 1 and learned:
            machine = max(learned, key=lambda each: judge.merit(judge.blend(each))).machine
            assert isinstance(machine, Mapped) and isinstance(machine.map, CurvedMap)
            maps["the learned map"] = machine.map
        trials = {
            name: Trial(mapped_rows(m, rows), mapped_rows(m, held), self.settings)
            for name, m in maps.items()
        }

        def gain(trial: Trial, ridge: Ridge) -> float:
            """What the cells add to the best so far, on the rows that the trial scores."""
            if not len(trial.rows):
                return 0.0
            own = replace(judge, held=judge.held[trial.rows])
            so_far = replace(best.members[0], scores=best.scores[trial.rows])
            before = own.blend(so_far)
            after = own.blend(so_far, replace(so_far, scores=trial.scores(ridge)))
            return (own.merit(after) - own.merit(before)) / max(abs(own.merit(before)), 1e-12)

        gains = {name: gain(trial, trial.first()) for name, trial in trials.items()}
        if not gains or max(gains.values()) < (
            policy.AUTO_LEAST_GAIN if judge.measure is None else policy.AUTO_LEAST_MERIT
        ):
            return None
        name = max(gains, key=gains.__getitem__)
        trial, ridge, most = trials[name], trials[name].first(), gains[name]
        for setting in ("penalty", "width", "smoothness"):
            for other in trial.neighbours(ridge, setting):
                if (found := gain(trial, other)) > most:
                    ridge, most = other, found
        kernel = "Laplace" if ridge.kernel.nu == 0.5 else "Matérn 3/2"
        settings = f"gamma = {ridge.kernel.gamma:.3g}, penalty = {ridge.penalty:g}"
        title = f"ridge in cells of {name}: {kernel}, {settings}"
        return self.refitted(
            title, partial(_fit_cells, settings=self.settings, mapping=maps[name], ridge=ridge)
        )


def _fit_plain(data: Dataset, settings: Settings, C: float) -> Machine:
    task = settings.problem.task
    loss = (
        losses.squared_hinge()
        if isinstance(task, Classification)
        else losses.squared_epsilon_insensitive(0.1)
    )
    problem = replace(settings.problem, loss=loss, C=C / data.typical_weight)
    kernel = Kernel(gamma=data.scale_gamma())
    return train(
        data,
        replace(
            settings,
            kernel=kernel,
            problem=problem,
            split="auto",
            tol=1e-3 if data.n_rows <= policy.EXACT_ROWS else None,
        ),
    ).machine


def _fit_cells(data: Dataset, settings: Settings, mapping: CurvedMap, ridge: Ridge) -> Machine:
    return Mapped(
        mapping, train_ridge_cells(mapped_data(mapping, data, settings.memory), settings, ridge)
    )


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


def _recipes(rows: Block, task: Supervised, room: float) -> dict[str, Recipe]:
    """A smooth map and one that suits steps, or for wide rows one of low rank, to fit ``room``."""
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
    if room < np.inf:  # With no cells to turn to, a second recipe spends all the room on points.
        first = next(iter(recipes.values()))
        most = int(np.clip(n_rows // 25, first.n_points, policy.MAX_MAP_POINTS))
        recipes["map of many points"] = replace(first, n_points=most, n_steps=n_steps * 3 // 2)
    sized = {name: _within(recipe, rows, task, room) for name, recipe in recipes.items()}
    names = {recipe: name for name, recipe in reversed(sized.items())}  # Equal ones are run once.
    return {f"{name}, rank {min(recipe.rank, width)}": recipe for recipe, name in names.items()}


def _within(recipe: Recipe, rows: Block, task: Supervised, room: float) -> Recipe:
    """The recipe cut down until its 16-bit numbers fit: first knots, then rank, then points."""
    if room == np.inf:
        return recipe
    sample = rows.X[:2000]
    n_values = np.array([len(np.unique(column)) for column in sample.T])
    room -= policy.MAP_OVERHEAD_BYTES + 3 * rows.X.shape[1]

    def knot_bytes(recipe: Recipe) -> int:
        return 6 * sum(
            np.minimum(n_values[n_values > 2], n).sum()
            for n in (recipe.n_knots, recipe.n_free_knots)
        )

    while knot_bytes(recipe) > max(room, 0) / 4:
        recipe = replace(
            recipe, n_knots=_halved(recipe.n_knots), n_free_knots=_halved(recipe.n_free_knots)
        )
    numbers = (room - knot_bytes(recipe)) / 2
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
