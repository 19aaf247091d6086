"""Fit the best model that we can: narrow the rows, learn maps, and spend points where they pay."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from corelet import policy
from corelet.maps.patches import learn_patches
from corelet.maps.projection import learn_projection
from corelet.model import Machine, Mapped, Sum
from corelet.model.maps import Map, Patches, Projection
from corelet.model.parts import count_points
from corelet.problem.tasks import Supervised
from corelet.rows import Block, Dataset, dense, seeds, split
from corelet.rows.block import stratified_folds
from corelet.training.blending import Blend, Candidate, Judge
from corelet.training.candidates import Bench, mapped_data, mapped_rows
from corelet.training.settings import Settings, portable
from corelet.training.tuning import Measure

_SMALL_FOLDS = 4


@dataclass(frozen=True)
class Aim:
    """What the user asks of the model. ``room`` is the bytes that its machine may take."""

    task: Supervised
    measure: Measure | None = None
    room: float = np.inf
    image_shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Chosen:
    """The machine; held-out rows with their scores in ``X``; and a column for each fact tried."""

    machine: Machine
    held: Block
    history: dict[str, list[Any]]


def train_automatic(data: Dataset, settings: Settings, aim: Aim) -> Chosen:
    """Choose on a sample, then fit what was chosen on all the rows."""
    pilot = data.sample(policy.AUTO_ROWS, settings.memory / 8, settings.seed + seeds.PILOT)
    choose = partial(_choose, settings=portable(data, settings), aim=aim, is_whole=pilot is data)
    front, blend, chosen = pilot.rows.apply(choose)
    if pilot is data:
        return chosen
    narrowed = data if front is None else mapped_data(front, data, settings.memory)
    if front is None and data.is_sparse:
        narrowed = Dataset.scan(data.rows.derive(_dense_rows), data.strata)
    # Only a machine whose size does not grow with the rows can keep a size limit.
    return (
        chosen if aim.room < np.inf else replace(chosen, machine=_assembled(front, blend, narrowed))
    )


def _dense_rows(block: Block) -> Block:
    return block.with_rows(dense(block.X))


def _choose(
    rows: Block, settings: Settings, aim: Aim, is_whole: bool
) -> tuple[Map | None, Blend, Chosen]:
    front, rows, room = _narrow(rows, settings, aim)
    bench = Bench(_folds(rows, settings.seed + seeds.AUTO_FOLDS), aim.task, settings, room)
    judge = Judge(bench.held, aim.task, aim.measure)
    is_small, width = len(bench.folds) > 1, rows.X.shape[1]
    candidates: list[Candidate] = []
    learned = []
    if isinstance(front, Projection):
        candidates.append(bench.linear(len(front.kept)))
    # Pictures' patches need no further map, and nor does text alone.
    if not isinstance(front, Patches) and not (
        isinstance(front, Projection) and not len(front.kept)
    ):
        learned = bench.learned()
    candidates += learned
    # These keep about a number for every cell of the table.
    may_be_large = room > 2 * rows.X.size
    if isinstance(front, Patches) or (
        may_be_large and front is None and (is_small or width >= policy.WIDE)
    ):
        candidates += [bench.plain(C) for C in ((1, 10) if is_small else (10,))]
    if (
        may_be_large
        and learned
        and (cells := bench.cells(judge.choose(candidates, room), learned, judge))
    ):
        candidates.append(cells)
    blend = judge.choose(candidates, room)
    data = Dataset.scan(split(rows), np.arange(aim.task.n_strata)) if is_whole else None
    chosen = Chosen(
        _assembled(front, blend, data),
        judge.held.with_rows(blend.scores),
        _history(candidates, blend, judge),
    )
    return front, blend, chosen


def _narrow(rows: Block, settings: Settings, aim: Aim) -> tuple[Map | None, Block, float]:
    """A map for pictures or wide sparse rows, the dense rows behind it, and the room left."""
    seed, front = settings.seed + seeds.FRONT, None
    if aim.image_shape is not None and aim.room > policy.PATCH_ROOM * len(rows):
        settings.progress("Learning patches", 0, None)
        front = learn_patches(rows.X, aim.image_shape, seed)
        return front, mapped_rows(front, rows), aim.room - front.axes.nbytes
    if isinstance(rows.X, np.ndarray) or rows.X.shape[1] <= policy.SPARSE_FEATURES:
        return None, _dense_rows(rows), aim.room
    settings.progress("Fitting a linear model", 0, None)
    projection, X = learn_projection(rows, aim.task, seed)
    return (
        projection,
        rows.with_rows(X),
        aim.room - 2 * projection.linear.size - 3 * len(projection.used),
    )


def _folds(rows: Block, seed: int) -> list[tuple[Block, Block]]:
    """One held-out part; or for a small table, every row held out once."""
    is_small = len(rows) <= policy.SMALL_TABLE_ROWS
    n_folds = (
        _SMALL_FOLDS
        if is_small
        else round(max(1 / policy.AUTO_HELD_SHARE, len(rows) / policy.AUTO_HELD_ROWS))
    )
    dealt = stratified_folds(rows, n_folds, seed)
    # A class of one row is always learned from, and a lone row is its own judge.
    dealt[np.bincount(rows.stratum)[rows.stratum] == 1] = -1
    used = np.unique(dealt[dealt >= 0])[: None if is_small else 1]
    return [(rows[dealt != fold], rows[dealt == fold]) for fold in used] or [(rows, rows)]


def _assembled(front: Map | None, blend: Blend, data: Dataset | None) -> Machine:
    machines = tuple(
        m.machine if m.refit is None or data is None else m.refit(data) for m in blend.members
    )
    machine = Sum(machines, blend.weights, blend.offset)
    return machine if front is None else Mapped(front, machine)


def _history(candidates: list[Candidate], chosen: Blend, judge: Judge) -> dict[str, list[Any]]:
    weights = {
        member.name: float(weight)
        for member, weight in zip(chosen.members, chosen.weights, strict=True)
    }
    singles = [judge.blend(candidate) for candidate in candidates]

    def mean(measure: Callable[[Blend], Any]) -> list[float]:
        return [float(np.average(measure(blend), weights=judge.held.weight)) for blend in singles]

    return {
        "candidate": [candidate.name for candidate in candidates],
        "n_core": [count_points(candidate.machine) for candidate in candidates],
        "accuracy": mean(lambda blend: 1 - judge.task.errors(blend.scores, judge.held.y)[0]),
        "merit": [judge.merit(blend) for blend in singles],
        "weight": [weights.get(candidate.name, 0.0) for candidate in candidates],
    }
