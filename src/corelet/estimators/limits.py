"""Hold an automatic model to ``max_size`` and ``max_flash``, by distilling it into a student."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelet._types import Array, Matrix, warn
from corelet.automatic.distil.distillation import Budget, teach
from corelet.automatic.distil.transfer_set import TransferSet
from corelet.automatic.lookup.losses import SQUARED
from corelet.automatic.outliers.unknown import count_centres
from corelet.core.kernels.batches import score_rows
from corelet.core.policy import GUESS_ROWS
from corelet.core.rows import dense
from corelet.core.rows.memory import format_size, parse_size
from corelet.data.inputs.format import InputFormat
from corelet.data.tables.columns import Category
from corelet.data.tables.encoding import Encoding
from corelet.data.tables.layout import Layout, Scaling
from corelet.data.tables.table_encoding import TableEncoding
from corelet.estimators.inspection.importances import importances
from corelet.estimators.inspection.reference import referring
from corelet.model import Compact, Model, Quantities
from corelet.model.basis import PlainBasis
from corelet.model.fixed_point import INT32_MAX
from corelet.model.parts import behind_bank
from corelet.model.reference import Reference
from corelet.model.schema import reference_bytes
from corelet.storage.fields import file_content

# An estimator's fitted attributes, by name.
State = dict[str, Any]

# The reference (the background and the counts for drift) may take this share of ``max_size``,
# past ``LEAST_FILE_BYTES``.
REFERENCE_SHARE = 0.2
# The bytes that even a tiny model's file needs.
LEAST_FILE_BYTES = 2000
# A student is far behind if it lacks this share of its teacher's gain.
_FAR_BEHIND = 0.3
# A chip's answers must vary by this many of their integer steps.
_LEAST_TARGET_STEPS = 5
# A teacher has learned a constant if its answers vary by less than this share of the target.
# In six fits of a constant target, of 30 to 3,000 rows, they varied by under 0.00001.
_LEAST_LEARNED = 0.02
# A column is blurred if rounding it to 32 bits moves it by this share of its standard deviation.
_BLURRED = 0.1


@dataclass(frozen=True)
class Limits:
    """The most bytes of the model file and of a chip's flash. Either may be infinite."""

    size: float
    flash: float

    @classmethod
    def of(cls, estimator: Any) -> "Limits":
        """The limits that the estimator's parameters set."""
        size, flash = estimator.max_size, estimator.max_flash
        return cls(
            np.inf if size is None else parse_size(size, "`max_size`"),
            np.inf if flash is None else parse_size(flash, "`max_flash`"),
        )

    def affordable(self, reference: Reference) -> Reference | None:
        """As much of the reference as a student's file has room for."""
        room = REFERENCE_SHARE * (self.size - LEAST_FILE_BYTES)
        if reference_bytes(reference) <= room:
            return reference
        counts_only = replace(reference, background=None, weights=None)
        counts_fit = reference_bytes(counts_only) <= room
        also_lost = "" if counts_fit else " It has no counts for drift either."
        warn(
            "`max_size` leaves no room for a background, so explanations compare with one "
            f"typical row.{also_lost}"
        )
        return counts_only if counts_fit else None

    def excess(self, estimator: Any) -> float:
        """The bytes by which the estimator's floating-point model passes the limits."""
        if self.flash < np.inf:  # Only a student, which computes with integers, can go in flash.
            return np.inf
        if self.size == np.inf:
            return 0
        return _file_size(estimator, {}) - self.size


def _file_size(estimator: Any, state: State) -> int:
    """The size of the estimator's file, if it had these fitted attributes."""
    candidate = copy(estimator)
    vars(candidate).update(state)
    return len(file_content(candidate))


def fitted_state(model: Model, reference: Reference | None, layout: Layout, X: Matrix) -> State:
    """The model with its reference, and its columns' importances on the sample of rows ``X``."""
    # Several targets count equally, whatever their units.
    has_several_targets = isinstance(model.output, Quantities) and model.machine.n_heads > 1
    score_scales: Array | float = 1.0
    if has_several_targets:
        score_scales = score_rows(model, X, None).std(axis=0) + 1e-300
    shares = importances(model, layout.columns, X, score_scales)
    return {
        "model_": referring(model, reference, X),
        # Rounded as the file stores them, so that a loaded model has the same.
        "importances_": shares.astype(np.float16).astype(float),
    }


def learn_within(
    estimator: Any,
    limits: Limits,
    transfer_set: TransferSet,
    input_format: InputFormat,
    layout: Layout,
    state_of: Callable[[Compact], State],
    effort: float,
    seed: int,
) -> Compact:
    """Distil the best student within the limits, put it in the estimator, and return it.

    ``state_of`` gives the fitted attributes that the estimator would have with a student.
    """
    encoding = input_format.encoding
    is_for_chip = limits.flash < np.inf
    has_classes = transfer_set.loss != SQUARED
    is_regression = not has_classes and transfer_set.fences is None
    level_orders = _boolean_orders(encoding) if is_for_chip else {}

    def excesses(student: Compact) -> dict[str, float]:
        student = student.with_level_order(level_orders)
        exported = student
        if is_regression:  # The export will hold a scale for each target.
            exported = replace(student, head_scales=np.ones(student.n_heads))
        elif not has_classes:  # The export will count the numbers outside their fences.
            exported = replace(student, fence_penalty=1.0)
        says_unknown = has_classes and transfer_set.fences is not None
        n_centres = count_centres(student, min(limits.size, limits.flash)) if says_unknown else 0
        machine = behind_bank(transfer_set.bank, exported)
        flash = input_format.footprint(machine, has_classes, n_centres).flash
        size = _file_size(estimator, state_of(student)) if limits.size < np.inf else 0
        return {"size": size - limits.size, "flash": flash - limits.flash}

    def largest_excess(student: Compact) -> float:
        return max(excesses(student).values())

    budget = Budget(min(limits.size, limits.flash), largest_excess, is_for_chip)
    scaling = encoding.scaling
    if transfer_set.bank is not None:  # The student reads the bank's integers as they are.
        width = transfer_set.X.shape[1]
        layout = Layout.all_numeric(width)
        scaling = Scaling(np.zeros(width), np.ones(width), fill=np.full(width, 0.5))
    student = teach(transfer_set, layout, scaling, encoding.weekdays, budget, effort, seed)
    for name, excess in excesses(student).items():
        if excess > 0:
            limit = getattr(limits, name)
            raise ValueError(
                f"`max_{name}` is {format_size(limit)}, and the smallest model of these columns "
                f"takes {limit + excess:,.0f} bytes. Raise it."
            )
    student = student.with_level_order(level_orders)
    state = state_of(student)
    if is_for_chip and is_regression:
        X = transfer_set.X[:GUESS_ROWS]
        X = X if transfer_set.bank is None else X[:, student.features]
        _require_resolution(state["model_"], X, transfer_set.targets.std(axis=0) > _LEAST_LEARNED)
    vars(estimator).update(state)
    return student


def _boolean_orders(encoding: Encoding) -> dict[int, list[int]]:
    """For each feature of a boolean column: the features of false and true, C's 0 and 1."""
    if not isinstance(encoding, TableEncoding):
        return {}
    orders: dict[int, list[int]] = {}
    for column, span in encoding.spans():
        if not isinstance(column, Category):
            continue
        codes = [column.vocabulary.code(truth) for truth in ("false", "true")]
        if min(codes) >= 0:
            for feature in range(span.start, span.stop):
                orders[feature] = [span.start + code for code in codes]
    return orders


def _require_resolution(model: Model, X: Matrix, is_learned: Array) -> None:
    """Refuse a target whose integers would be too coarse to show what the model has learned.

    ``is_learned`` marks the targets whose predictions vary by more than the noise of training.
    """
    assert model.chip is not None and model.student is not None
    deviations = model.student.scores(X, PlainBasis).std(axis=0)
    is_coarse = is_learned & (deviations > 0) & (deviations * model.chip.unit < _LEAST_TARGET_STEPS)
    if is_coarse.any():
        raise ValueError(
            "Under `max_flash` an answer is an int32_t, which holds the target only in steps of "
            f"{1 / model.chip.unit:g}, and the predictions vary by {deviations[is_coarse][0]:.3g}. "
            "Subtract a constant from the target, or bring several targets to like sizes."
        )


def _unreadable_columns(encoding: Encoding, X: Matrix) -> dict[int, str]:
    """The columns that a chip's row of 32-bit integers cannot hold, each with the reason."""
    layout = encoding.layout
    offset, scale, _ = encoding.scaling
    reasons = dict.fromkeys(layout.columns[layout.roles == "text"].tolist(), "it is text")

    numeric = np.flatnonzero((layout.roles == "number") & np.isfinite(scale))
    values = dense(X[:, numeric]) * scale[numeric] + offset[numeric]
    # The finest decimal step at which a column's median fits in 32 bits.
    magnitudes = np.abs(np.median(values, axis=0))
    step = 10 ** np.ceil(np.log10(magnitudes / INT32_MAX + 1e-100))
    rounding_errors = (values - np.rint(values / step) * step).std(axis=0)
    is_blurred = rounding_errors > _BLURRED * values.std(axis=0) + 1e-9 * step
    blurred_columns = layout.columns[numeric[is_blurred]].tolist()
    return reasons | dict.fromkeys(blurred_columns, "it lies too far from 0 for 32 bits")


def report_losses(
    lost_share: float,
    student: Compact,
    limits: Limits,
    input_format: InputFormat,
    teacher_importances: Array,
    X: Matrix,
) -> None:
    """Warn of what a student lacks: ``lost_share`` of its teacher's gain over a constant.

    It is an error if the student is far behind for want of a column that a chip cannot read.
    """
    encoding = input_format.encoding
    is_far_behind = lost_share > _FAR_BEHIND
    unreadable = _unreadable_columns(encoding, X) if student.is_for_chip else {}
    for column, reason in unreadable.items():
        message = f"Under `max_flash` the model cannot read {encoding.names[column]!r}: {reason}"
        if is_far_behind and teacher_importances[list(unreadable)].sum() > _FAR_BEHIND:
            raise ValueError(f"{message}, and it is what predicts. Use `max_size` instead.")
        warn(f"{message}.")
    if is_far_behind:
        name = "max_flash" if limits.flash < limits.size else "max_size"
        warn(
            f"Under `{name}` the model loses {min(lost_share, 1):.0%} of what a larger one gains "
            "over a guess."
        )
