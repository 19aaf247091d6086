"""Stream a file through a model. For a few rows this loads neither scikit-learn nor Numba."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from corelet._types import Array, Matrix
from corelet.app.workflows.features import BatchEncoder, usual_style
from corelet.app.workflows.signal_rows import window_columns
from corelet.app.workflows.windows import cut_as_trained
from corelet.app.workflows.workspace import ColumnChoices, Workspace
from corelet.core.kernels.batches import familiarity_rows, interval_rows, score_rows
from corelet.core.rows import use_threads
from corelet.data.files.batch import Batch
from corelet.data.files.readers import Source
from corelet.data.files.writers import TYPED_SUFFIXES, format_suffix, write_table
from corelet.data.inputs.format import InputFormat
from corelet.data.signals.encoding import SignalEncoding
from corelet.data.tables.columns import Number
from corelet.data.tables.table_encoding import TableEncoding
from corelet.data.tables.vocabulary import find_column, resolve_column
from corelet.estimators.inspection.drift import Drift
from corelet.estimators.inspection.explaining import cells_of, explain_features
from corelet.model import Classes, Model, Novelty, Quantities
from corelet.storage.predicting import read_predictor


@dataclass(frozen=True)
class ExtraColumns:
    """The columns to write besides the prediction."""

    keep: Sequence[str] = ()
    proba: bool = False
    interval: float | None = None
    explain: bool = False


def predict(
    workspace: Workspace, model_file: Path, data: Path, output: Path, extra: ExtraColumns
) -> int:
    """Write a prediction for each row or window, and return how many there were."""
    model, input_format = read_predictor(model_file)
    expected = input_format.as_read_by(model)
    is_signal = isinstance(expected.encoding, SignalEncoding)
    # A skipped line of a table would put every later prediction beside the wrong row.
    reading = replace(workspace.reading, needs_every_line=not is_signal)
    workspace = replace(workspace, reading=reading)
    source = workspace.source(data, None, extra.keep, expected)
    drift = Drift.of(model, expected)
    is_typed = format_suffix(output) in TYPED_SUFFIXES
    read_pieces = _window_pieces if is_signal else _row_pieces
    n_rows = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        for kept, X, cells, exposures in read_pieces(workspace, source, expected, extra):
            answers = _answers(model, expected, X, extra, is_typed, workspace.threads)
            if exposures is not None:
                answers["expected"] = exposures * answers["prediction"]
            drift.add(X)
            if extra.explain:
                with use_threads(workspace.threads):
                    answers |= explain_features(model, expected, X, cells).columns()
            copied = {}
            for column in kept:
                is_taken = column.name in answers or column.name in copied
                copied[f"input_{column.name}" if is_taken else column.name] = column
            yield pl.DataFrame(copied | answers)
            n_rows += X.shape[0]
            workspace.progress("Predicting rows", n_rows, None)
        if not n_rows:
            raise ValueError(f"{data} has no rows.")

    write_table(frames(), output, scratch=workspace.scratch)
    for notice in drift.notices():
        workspace.notify(notice)
    return n_rows


# Of some rows: columns to copy through, features, the cells that explanations quote, and exposures.
_Piece = tuple[list[pl.Series], Matrix, Array | None, pl.Series | None]


def _row_pieces(
    workspace: Workspace, source: Source, expected: InputFormat, extra: ExtraColumns
) -> Iterator[_Piece]:
    encoder = BatchEncoder(expected, workspace.style, source)
    for batch in source.batches():
        exposures = _exposures(batch, expected, workspace)
        kept, batch = _kept_columns(batch, extra.keep, isinstance(expected.encoding, TableEncoding))
        for rows, X in encoder.encode(batch):
            cells = _cells(batch[rows], expected) if extra.explain else None
            yield (
                [column[rows] for column in kept],
                X,
                cells,
                None if exposures is None else exposures[rows],
            )


def _exposures(batch: Batch, expected: InputFormat, workspace: Workspace) -> pl.Series | None:
    """Return the rows' exposures, if the model predicts a rate and the file has that column."""
    if not (expected.is_exposure and expected.weight) or batch.frame is None:
        return None
    table = expected.align(batch.frame.to_dict(), batch.has_header)
    if not (name := find_column(expected.weight, table)):
        return None
    style = workspace.style.otherwise(usual_style(batch))
    exposures = pl.Series(Number(name).parse(table[name], style))
    if (exposures.to_numpy() < 0).any():
        raise ValueError(f"Column {name!r} has a negative exposure.")
    return exposures


def _window_pieces(
    workspace: Workspace, source: Source, expected: InputFormat, extra: ExtraColumns
) -> Iterator[_Piece]:
    cut = cut_as_trained(workspace, source, expected, ColumnChoices(), False, extra.keep)
    keep = [resolve_column(name, cut.recordings.remarks.columns, "keep") for name in extra.keep]
    for _, windows in cut.batches():
        X = expected.features(windows.values(), workspace.notify)
        yield window_columns(cut, windows, keep), X, None, None


def _answers(
    model: Model,
    expected: InputFormat,
    X: Matrix,
    extra: ExtraColumns,
    is_typed: bool,
    n_jobs: int | None,
) -> dict[str, Any]:
    """Return the columns to write for these rows. Classes are text unless the file ``is_typed``."""
    output, labels = model.output, expected.labels
    if extra.interval is not None and not isinstance(output, Quantities):
        raise ValueError("`interval` needs a model of numbers.")
    scores = score_rows(model, X, n_jobs)
    columns: dict[str, Any]
    if isinstance(output, Classes):
        classes = pl.Series(labels.typed() if is_typed else labels.levels)
        columns = {"prediction": classes.gather(output.numbers(scores))}
        if model.detector is not None:
            columns["unknown"] = familiarity_rows(model, X, n_jobs) < 0
    elif isinstance(output, Novelty):
        columns = {"prediction": output.answers(scores), "score": scores[:, 0]}
    else:
        columns = _regression_columns(model, expected, X, scores, extra.interval, n_jobs)
    if extra.proba:
        probabilities = model.classes.probabilities(scores)
        for level, probability in zip(labels.levels, probabilities.T, strict=True):
            columns[f"probability_{level}"] = probability
    return columns


def _regression_columns(
    model: Model,
    expected: InputFormat,
    X: Matrix,
    scores: Array,
    coverage: float | None,
    n_jobs: int | None,
) -> dict[str, Array]:
    """Return each target's prediction, and its bounds if a ``coverage`` is given."""
    estimates = {"prediction": scores}
    if coverage is not None:
        lower, upper = interval_rows(model, X, coverage, n_jobs)
        estimates |= {"lower": lower.reshape(scores.shape), "upper": upper.reshape(scores.shape)}
    columns = {}
    for position, target in enumerate(expected.target_names(scores.shape[1])):
        suffix = "" if scores.shape[1] == 1 else f"_{target}"
        for name, values in estimates.items():
            columns[name + suffix] = values[:, position]
    return columns


def _cells(batch: Batch, expected: InputFormat) -> Array | None:
    """Return a table's cells as the file spells them, for explanations to quote."""
    if batch.frame is None or not isinstance(expected.encoding, TableEncoding):
        return None
    table = expected.align(batch.frame.to_dict(), batch.has_header)
    return cells_of(dict(table), expected)


def _kept_columns(
    batch: Batch, keep: Sequence[str], reads_by_name: bool
) -> tuple[list[pl.Series], Batch]:
    """Return the columns to copy through, and the batch to encode.

    A model that reads columns by position, not by name, must not see the copied ones.
    """
    if batch.frame is None:
        if keep:
            raise ValueError("`keep` needs a table.")
        file_names = [] if batch.files is None else [batch.files.alias("file")]
        return file_names, batch
    frame = batch.frame
    names = list(dict.fromkeys(resolve_column(name, frame.columns, "keep") for name in keep))
    kept = [frame[name] for name in names]
    if not reads_by_name:
        batch = replace(batch, frame=frame.drop(names))
    return kept, batch
