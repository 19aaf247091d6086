"""Candidates that take the rows as they are."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corelet import policy
from corelet.automatic.candidate import Search
from corelet.automatic.contest import Entry
from corelet.model import Expansion, Kernel, Machine
from corelet.model.maps import Patches, Projection
from corelet.problem import losses
from corelet.problem.tasks import Classification
from corelet.rows import Dataset
from corelet.training.settings import Settings
from corelet.training.splitting import train


class LinearModel:
    """The one whose scores a ``Projection`` puts after its kept columns."""

    def enter(self, search: Search, earlier: list[Entry]) -> list[Entry]:
        if not isinstance(search.front, Projection):
            return []
        points = np.eye(search.rows.X.shape[1])[len(search.front.kept) :]
        coef = np.eye(len(points), len(points) + 1)
        machine = Expansion(Kernel("linear"), points, coef, "float64")
        scores = search.scores([machine] * len(search.folds))
        return [Entry("linear model", machine, scores, 0, lambda data, settings: machine)]


@dataclass(frozen=True)
class PlainMachine:
    """``CoresetSVC`` or ``CoresetSVR``: for small tables, and maybe wide rows and pictures."""

    C: float
    suits_large: bool

    def enter(self, search: Search, earlier: list[Entry]) -> list[Entry]:
        is_small = len(search.rows) <= policy.SMALL_TABLE_ROWS
        suits = isinstance(search.front, Patches) or (
            search.is_best and search.front is None and (is_small or search.has_many_numbers)
        )
        if search.is_constrained or not (suits and (is_small or self.suits_large)):
            return []
        fit = partial(_fit, C=self.C)
        return [search.cross_validate(f"plain RBF machine, C = {self.C:g}", fit)]


def _fit(data: Dataset, settings: Settings, C: float) -> Machine:
    has_classes = isinstance(settings.problem.task, Classification)
    loss = losses.squared_hinge() if has_classes else losses.squared_epsilon_insensitive(0.1)
    problem = replace(settings.problem, loss=loss, C=C / data.typical_weight)
    tol = 1e-3 if data.n_rows <= policy.EXACT_ROWS else None
    settings = replace(settings, kernel=Kernel(gamma=data.scale_gamma()), problem=problem, tol=tol)
    return train(data, replace(settings, split="auto")).machine
