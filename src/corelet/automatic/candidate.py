"""What a candidate is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from corelet._types import Array
from corelet.automatic.contest import Contest, Entry
from corelet.kernels import Basis
from corelet.model import Machine
from corelet.model.maps import Map
from corelet.model.schema import machine_bytes
from corelet.rows import Block, Dataset, block_slices, parallel_map, split
from corelet.tables.encoding import Layout
from corelet.training.settings import Settings
from corelet.validation import Fold


@dataclass(frozen=True)
class Search:
    """The rows behind any ``front`` map, their folds, and the bytes that a machine may take."""

    rows: Block
    layout: Layout
    front: Map | None
    folds: list[Fold]
    contest: Contest
    settings: Settings
    budget: float

    @property
    def may_be_large(self) -> bool:
        """Whether the budget allows about a number for every value in the rows."""
        return bool(self.budget > 2 * self.rows.X.size)

    def scores(self, machines: list[Machine]) -> Array:
        """Each fold's held-out rows as its own machine scores them."""
        jobs = [
            (machine, fold.held[part])
            for machine, fold in zip(machines, self.folds, strict=True)
            for part in block_slices(len(fold.held))
        ]
        return np.vstack(parallel_map(lambda job: job[0].scores(self.rows.X[job[1]], Basis), jobs))

    def cross_validate(self, name: str, fit: Callable[[Dataset], Machine]) -> Entry:
        """The entry of what ``fit`` makes of each fold's rows."""
        strata = np.arange(self.contest.task.n_strata)
        machines = [fit(Dataset.scan(split(self.rows[fold.train]), strata)) for fold in self.folds]
        n_bytes = machine_bytes(machines[0]) * len(self.rows) / len(self.folds[0].train)
        return Entry(name, machines[0], self.scores(machines), n_bytes, fit, needs_refit=True)


class Candidate(Protocol):
    """A kind of machine that the automatic models may choose."""

    def enter(self, search: Search, earlier: list[Entry]) -> list[Entry]:
        """Its entries for the contest; none if it does not suit the rows."""


def mapped_rows(mapping: Map, block: Block) -> Block:
    """The block behind a map."""
    parts = parallel_map(lambda part: mapping.transform(block.X[part]), block_slices(len(block)))
    return block.with_rows(np.vstack(parts))


def mapped_data(mapping: Map, data: Dataset, memory: float) -> Dataset:
    """The rows behind a map, kept if they fit."""
    rows = data.rows.derive(partial(mapped_rows, mapping), keep=data.n_bytes < memory / 4)
    return Dataset.scan(rows, data.strata)
