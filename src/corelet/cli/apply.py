"""``corelet predict`` and ``corelet evaluate``."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from corelet.calibration import probabilities
from corelet.cli.flags import Labels
from corelet.cli.model_files import load_classifier
from corelet.cli.session import Session
from corelet.io.batch import Batch
from corelet.io.encoding import TableEncoding, resolve_column
from corelet.io.loading import pieces
from corelet.io.writers import format_suffix, write_table
from corelet.losses import decide
from corelet.report.headlines import score_headlines
from corelet.report.scores import accuracy_figures, model_confusion


def predict(
    session: Session, model_path: Path, data: Path, output: Path, keep: list[str], proba: bool
) -> None:
    """Stream the rows through the model."""
    model = load_classifier(model_path)
    model.classifier.set_params(n_jobs=session.running.threads)
    encoding, levels, sharpness = model.encoding, model.labels.levels, model.classifier._sharpness
    if proba and sharpness is None:
        raise ValueError("This model has no probabilities. Train it with --proba.")
    is_typed = format_suffix(output) in (".parquet", ".xlsx", ".jsonl", ".ndjson")
    labels = pl.Series("prediction", model.labels.typed() if is_typed else levels)
    n_rows = 0

    def kept_columns(batch: Batch) -> tuple[list[pl.Series], Batch]:
        if batch.frame is None:
            if keep:
                raise ValueError("--keep needs a table.")
            return [] if batch.files is None else [batch.files.alias("file")], batch
        names = list(
            dict.fromkeys(resolve_column(name, batch.frame.columns, "--keep") for name in keep)
        )
        kept = [
            batch.frame[name].alias(f"input_{name}" if name == "prediction" else name)
            for name in names
        ]
        return kept, batch if isinstance(encoding, TableEncoding) else replace(
            batch, frame=batch.frame.drop(names)
        )

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        for batch in pieces(session.source(data, None, keep, encoding).batches(), encoding):
            columns, batch = kept_columns(batch)
            scores = model.scores(encoding.encode(batch, session.notify))
            columns.append(labels.gather(decide(scores)))
            if proba and sharpness is not None:
                chances = probabilities(scores, sharpness).T
                columns += [
                    pl.Series(f"probability_{level}", p)
                    for level, p in zip(levels, chances, strict=True)
                ]
            n_rows += len(batch)
            session.progress("Predicting rows", n_rows, None)
            yield pl.DataFrame(columns)
        if not n_rows:
            raise ValueError(f"{data} has no rows.")

    write_table(frames(), output)
    if session.owns_stdout:
        session.show({"n_rows": n_rows}, [[f"Wrote {n_rows:,} predictions to {output}."]])


def evaluate(session: Session, model_path: Path, data: Path, labels: Labels) -> None:
    """Stream the rows through the model, and count what it gets right."""
    model = load_classifier(model_path)
    model.classifier.set_params(n_jobs=session.running.threads)
    blocks = session.test_blocks(data, labels, model.encoding, model.labels)
    counts = sum((model_confusion(model, block) for block in blocks), start=np.zeros((1, 1), int))
    summary = accuracy_figures(counts) | {
        "scored_on": "test",
        "classes": model.labels.levels,
        "confusion": counts[:-1],
    }
    session.show(summary, score_headlines(summary))
