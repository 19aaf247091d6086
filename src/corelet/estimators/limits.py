"""Hold an automatic model to ``max_size`` and ``max_flash``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelet import policy
from corelet._types import Matrix, warn
from corelet.distil.lesson import Lesson
from corelet.distil.teaching import Budget, teach
from corelet.inputs.format import InputFormat
from corelet.inspection.importances import importances
from corelet.inspection.reference import referring
from corelet.lookup.steps import SQUARED
from corelet.model import Compact, Model
from corelet.model.flash import footprint
from corelet.model.reference import Reference
from corelet.model.schema import reference_bytes
from corelet.rows.memory import format_size, parse_size
from corelet.storage.fields import file_content
from corelet.tables.encoding import Layout
from corelet.tables.vocabulary import quote_some

# An estimator's fitted attributes, by name.
State = dict[str, Any]


@dataclass(frozen=True)
class Limits:
    """The bytes of the file and of flash. Either may be infinite."""

    size: float
    flash: float

    @classmethod
    def of(cls, estimator: Any) -> "Limits":
        """Those that its parameters set."""
        given = {name: getattr(estimator, name) for name in ("max_size", "max_flash")}
        return cls(*(np.inf if v is None else parse_size(v, f"`{k}`") for k, v in given.items()))

    def affordable(self, reference: Reference) -> Reference | None:
        """All that a student's file has room for."""
        share = policy.REFERENCE_SHARE * (self.size - policy.LEAST_FILE_BYTES)
        if reference_bytes(reference) <= share:
            return reference
        counts = replace(reference, background=None)
        has_counts = reference_bytes(counts) <= share
        lost = "" if has_counts else " It has no counts for drift either."
        warn(
            "`max_size` leaves no room for a background, so explanations compare with one "
            f"typical row.{lost}"
        )
        return counts if has_counts else None

    def excess(self, estimator: Any, source: InputFormat) -> float:
        """By how many bytes a machine of floats passes them. No chip's flash can hold one."""
        if self.flash < np.inf:
            return np.inf
        return _file_size(estimator, {}, source) - self.size if self.size < np.inf else 0


def _file_size(estimator: Any, state: State, source: InputFormat) -> int:
    twin = object.__new__(type(estimator))
    vars(twin).update(vars(estimator) | state)
    is_outer = "input_format_" not in vars(twin) and source.encoding.precision == "float32"
    return len(file_content(twin, source if is_outer else None))


def fitted_state(model: Model, reference: Reference | None, layout: Layout, X: Matrix) -> State:
    """The model with its reference, and its columns' importances, on these rows."""
    shares = importances(model, layout.columns, X)
    return {
        "model_": referring(model, reference, X),
        "importances_": shares.astype(np.float16).astype(float),
    }


def learn_within(
    estimator: Any,
    limits: Limits,
    lesson: Lesson,
    source: InputFormat,
    layout: Layout,
    state: Callable[[Compact], State],
    effort: float,
    seed: int,
) -> None:
    """Give the estimator the ``state`` of the best student that keeps the limits."""
    encoding, is_for_chip = source.encoding, limits.flash < np.inf
    texts = np.unique(encoding.layout.columns[encoding.layout.roles == "text"])
    if is_for_chip and len(texts):
        names = quote_some(encoding.names[at] for at in texts)
        warn(f"A chip's row holds no text, so under `max_flash` the model leaves out {names}.")

    n_columns = len(encoding.inputs()[0])

    def excesses(student: Compact) -> dict[str, float]:
        flash = footprint(student, n_columns, lesson.loss != SQUARED).flash
        size = _file_size(estimator, state(student), source) if limits.size < np.inf else 0
        return {"size": size - limits.size, "flash": flash - limits.flash}

    budget = Budget(
        min(limits.size, limits.flash), lambda s: max(excesses(s).values()), is_for_chip
    )
    student = teach(lesson, layout, encoding.scaling, budget, effort, seed)
    for name, excess in excesses(student).items():
        if excess > 0:
            limit = getattr(limits, name)
            raise ValueError(
                f"`max_{name}` is {format_size(limit)}, and the smallest model of these columns "
                f"takes {limit + excess:,.0f} bytes. Raise it."
            )
    vars(estimator).update(state(student))
