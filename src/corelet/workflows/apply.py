"""Stream a file through a model, to predict or to score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from corelet.estimators.encoded import EncodedModel
from corelet.estimators.input_format import InputFormat
from corelet.estimators.storage import load
from corelet.io.batch import Batch
from corelet.io.writers import TYPED_SUFFIXES, format_suffix, write_table
from corelet.report.scores import accuracy_figures, model_confusion
from corelet.tables.encoding import TableEncoding
from corelet.tables.vocabulary import resolve_column
from corelet.workflows.features import BatchEncoder
from corelet.workflows.loading import labelled_blocks
from corelet.workflows.workspace import Workspace


def load_model(path: Path, n_jobs: int | None = None) -> EncodedModel:
    """The model in a file, whether it was trained on a file or in Python."""
    model = load(path)
    if not hasattr(model, "model_"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, not a classifier. Open it with corelet.load."
        )
    if not isinstance(model, EncodedModel):
        model = EncodedModel(model, InputFormat.unchanged(model))
    model.estimator.set_params(n_jobs=n_jobs)
    return model


def predict(
    workspace: Workspace,
    model: EncodedModel,
    data: Path,
    output: Path,
    keep: Sequence[str],
    proba: bool,
) -> int:
    """Write a prediction for each row, and return how many there were."""
    expected, classes = model.input_format, model.model_.output
    levels, source = expected.labels.levels, workspace.source(data, None, keep, expected)
    encoder = BatchEncoder(expected, workspace.style, source)
    is_typed = format_suffix(output) in TYPED_SUFFIXES
    labels = pl.Series("prediction", expected.labels.typed() if is_typed else levels)
    n_rows = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        for batch in source.batches():
            kept, batch = _kept_columns(batch, keep, isinstance(expected.encoding, TableEncoding))
            for rows, X in encoder.encode(batch):
                scores = model.scores(X)
                columns = [*(cells[rows] for cells in kept), labels.gather(classes.numbers(scores))]
                if proba:
                    names = (f"probability_{level}" for level in levels)
                    columns += map(pl.Series, names, classes.probabilities(scores).T)
                yield pl.DataFrame(columns)
            n_rows += len(batch)
            workspace.progress("Predicting rows", n_rows, None)
        if not n_rows:
            raise ValueError(f"{data} has no rows.")

    write_table(frames(), output)
    return n_rows


def _kept_columns(
    batch: Batch, keep: Sequence[str], by_name: bool
) -> tuple[list[pl.Series], Batch]:
    """The columns to copy through, and the batch to encode."""
    if batch.frame is None:
        if keep:
            raise ValueError("`keep` needs a table.")
        return [] if batch.files is None else [batch.files.alias("file")], batch
    frame = batch.frame
    names = list(dict.fromkeys(resolve_column(name, frame.columns, "keep") for name in keep))
    kept = [frame[name].alias(f"input_{name}" if name == "prediction" else name) for name in names]
    return kept, batch if by_name else replace(batch, frame=frame.drop(names))


def evaluate(
    workspace: Workspace, model: EncodedModel, data: Path, label: str | None, labels: Path | None
) -> dict[str, Any]:
    """Count what the model gets right."""
    blocks = labelled_blocks(workspace, data, model.input_format, label, labels)
    counts = sum((model_confusion(model, block) for block in blocks), start=np.zeros((1, 1), int))
    details = {"classes": model.input_format.labels.levels, "confusion": counts[:-1]}
    return accuracy_figures(counts) | {"scored_on": "test"} | details
