"""The candidates that are ensembles of lookup models."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corelet import policy
from corelet._types import Matrix
from corelet.automatic.candidate import Search
from corelet.automatic.contest import Entry
from corelet.lookup.columns import study_columns
from corelet.lookup.ensemble import Trainer
from corelet.lookup.member import Lesson, Member, mean_of
from corelet.model import Machine
from corelet.model.basis import PlainBasis
from corelet.model.maps import Patches, Projection
from corelet.model.schema import machine_bytes
from corelet.policy import Recipe
from corelet.rows import Dataset, seeds
from corelet.training.settings import Settings


@dataclass(frozen=True)
class Ensemble:
    """A member for each fold. One that ``is_further`` must first show a gain with two members."""

    is_further: bool

    def enter(self, search: Search, earlier: list[Entry]) -> list[Entry]:
        front, task, settings = search.front, search.contest.task, search.settings
        # Pictures' patches need no further learning, and nor does text alone.
        if isinstance(front, Patches) or (isinstance(front, Projection) and not len(front.kept)):
            return []
        if self.is_further and (not search.is_best or search.is_wide):
            return []
        name, recipe = self._recipe(search)
        trainer = Trainer(search.columns(recipe), recipe, task, seeds.stream(settings.seed, name))
        lesson = Lesson.of(search.rows, trainer.columns, task, settings.validation)
        folds = list(enumerate(search.folds))
        members: list[Member] = []
        if self.is_further:
            members = trainer.on_folds(lesson, folds[:2])
            scores = np.vstack([member.scores for member in members])
            gain = search.gain(earlier, np.arange(len(scores)), scores)
            if gain < search.contest.least_gain:
                return []
            if gain > policy.SMOOTH_LEAD:
                members, trainer = [], replace(trainer, recipe=_grown(recipe))
        members += trainer.on_folds(lesson, folds[len(members) :])
        machine = _machine(members, search.rows.X[:100])
        n_trained = int(np.mean([len(fold.train) for _, fold in folds]))
        share = np.mean([member.best_step for member in members]) / trainer.n_steps(n_trained)
        may_grow = name == "general"
        refit = partial(
            _refit, trainer=trainer, share=share / np.sqrt(n_trained), may_grow=may_grow
        )
        scores = np.vstack([member.scores for member in members]).astype(float)
        title = f"{len(members)} {name} lookup model" + "s" * (len(members) > 1)
        needs_refit = len(members) == 1 or not search.trains_on_all
        return [Entry(title, machine, scores, machine_bytes(machine), refit, needs_refit)]

    def _recipe(self, search: Search) -> tuple[str, Recipe]:
        if search.is_wide or (self.is_further and search.has_many_numbers):
            return "wide", policy.WIDE_ROWS
        if self.is_further:
            return "smooth", policy.SMOOTH
        return "general", _for_rows(policy.GENERAL, len(search.rows))


def _for_rows(recipe: Recipe, n_rows: int) -> Recipe:
    for least, (n_units, n_knots, batch) in policy.LARGER.items():
        if n_rows >= least:
            recipe = replace(
                recipe, n_units=policy.GENERAL.n_units + n_units, n_knots=n_knots, batch=batch
            )
    return recipe


def _grown(recipe: Recipe) -> Recipe:
    n_points = int(recipe.n_points * policy.SMOOTH_GROWTH)
    return replace(recipe, n_points=n_points, length=recipe.length * policy.SMOOTH_GROWTH)


def _machine(members: list[Member], X: Matrix) -> Machine:
    """With numbers of 16 bits, or else of 32, if those give these rows nearly the same scores."""
    machine = mean_of([member.model() for member in members])
    scores = machine.scores(X, PlainBasis)
    for short in map(machine.rounded, (np.float16, np.float32)):
        error = np.abs(short.scores(X, PlainBasis) - scores).mean()
        if error <= policy.ROUNDING_ERROR * scores.std():
            return short
    return machine


def _refit(
    data: Dataset, settings: Settings, trainer: Trainer, share: float, may_grow: bool
) -> Machine:
    """With more rows, overfitting sets in at a share of the schedule that grows as their root."""
    sample = data.sample(
        policy.KNOT_ROWS, settings.memory / 8, seeds.stream(settings.seed, "knots")
    ).rows.collect()
    if may_grow and (recipe := _for_rows(trainer.recipe, data.n_rows)) != trainer.recipe:
        columns = study_columns(sample.X, trainer.columns.layout, recipe.n_knots)
        trainer = replace(
            trainer, recipe=recipe, columns=columns.screened(trainer.columns.relevance)
        )
    share = min(share * np.sqrt(data.n_rows), 1.0)
    return _machine(
        trainer.on_all(data, settings.validation, settings.memory, share), sample.X[:100]
    )
