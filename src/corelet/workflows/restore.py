"""Write condensed rows in the input's own schema."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from corelet._types import Array, Matrix, ignore
from corelet.io import writers
from corelet.io.batch import Batch
from corelet.rows import Block, dense
from corelet.tables.cells import as_text
from corelet.tables.columns import Category
from corelet.tables.encoding import Encoding, MatrixEncoding, TableEncoding
from corelet.workflows.loading import TrainingFile


@dataclass(frozen=True)
class Condensed:
    """Condensed rows in the input's units, as a batch that can be encoded again."""

    batch: Batch
    y: Array
    weights: Array | None


def check_destination(path: Path, encoding: Encoding, weighted: bool) -> None:
    """Refuse, before the work, a format that cannot hold the result."""
    suffix = writers.format_suffix(path)
    if isinstance(encoding, TableEncoding):
        if suffix in (".npz", ".npy", *writers.SVMLIGHT_SUFFIXES):
            raise ValueError(
                f"A table cannot be written as {suffix}. Name a .csv, .tsv, .parquet, .xlsx "
                "or .jsonl file."
            )
    elif suffix == ".npy":
        raise ValueError("A .npy file cannot hold the labels too. Name an .npz file.")
    elif weighted and _matrix_format(path, encoding) in ("svmlight", "images"):
        raise ValueError("This format has no place for `weights`. Name an .npz or .csv file.")


def _matrix_format(path: Path, encoding: MatrixEncoding) -> str:
    suffix = writers.format_suffix(path)
    if suffix in (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".ndjson", ".npz"):
        return "npz" if suffix == ".npz" else "table"
    if suffix in writers.SVMLIGHT_SUFFIXES or encoding.first_index is not None:
        return "svmlight"
    return "images" if encoding.is_image and not suffix and str(path) != "-" else "table"


def restore(rows: Block, file: TrainingFile, weighted: bool) -> Condensed:
    """Decode the rows. Those with an ``index`` are real, and keep their own cells."""
    survey, weights = file.survey, np.round(rows.weight, 9) if weighted else None
    expected, encoding = survey.input_format, survey.input_format.encoding
    if isinstance(encoding, MatrixEncoding):
        return Condensed(Batch(X=encoding.decode(rows.X)), rows.y, weights)
    columns = encoding.decode(dense(rows.X))
    real = np.flatnonzero(rows.index >= 0)
    originals = _real_rows(file, rows.index[real])
    by_name = {column.name: column for column in encoding.columns}
    for name in expected.names:
        cells, column = originals[name], by_name.get(name)
        if column is None:  # An ID or a text belongs to a real row; a synthetic one has none.
            columns[name] = _with_real(cells.clear(len(rows)), real, cells)
        elif isinstance(column, Category):
            columns[name] = _like(_with_real(columns[name], real, as_text(cells)), cells)
        else:
            exact = column.cells(column.read(cells, encoding.dialect, ignore))
            columns[name] = _like(_with_real(columns[name], real, exact), cells)
    label = expected.label or _fresh_name("label", expected.names)
    columns[label] = pl.Series(label, np.array(expected.labels.levels)[rows.y].tolist(), pl.String)
    if expected.label:
        columns[label] = _like(columns[label], originals[label])
    names = [
        name
        for name in expected.names
        if name not in survey.dropped and (weighted or name != survey.weight_column)
    ]
    names.append(label)
    if weights is not None:
        weight = survey.weight_column or _fresh_name("weight", expected.names)
        columns[weight] = pl.Series(weight, weights)
        names.append(weight)
    frame = pl.DataFrame([columns[name] for name in dict.fromkeys(names)])
    return Condensed(Batch(frame, has_header=True), rows.y, weights)


def _with_real(made: pl.Series, slots: Array, real: pl.Series) -> pl.Series:
    """The synthetic cells, with the real ones put in their slots."""
    both = pl.concat([made.to_frame(), real.to_frame(made.name)], how="vertical_relaxed")
    order = np.arange(len(made))
    order[slots] = len(made) + np.arange(len(real))
    return both.to_series().gather(order)


def _fresh_name(name: str, taken: tuple[str, ...]) -> str:
    return (
        _fresh_name(f"row_{name}", taken) if name.casefold() in map(str.casefold, taken) else name
    )


def _like(cells: pl.Series, original: pl.Series) -> pl.Series:
    """The cells in the type that a typed file gave the column."""
    if original.dtype == pl.Boolean:
        return cells.str.to_lowercase() == "true"
    is_date = cells.dtype.is_temporal()
    if original.dtype == pl.String and is_date:
        return cells.dt.to_string("%F" if cells.dtype == pl.Date else "%F %T")
    if original.dtype.is_numeric() or (original.dtype.is_temporal() and is_date):
        return cells.cast(original.dtype, strict=False)
    return cells


def _real_rows(file: TrainingFile, positions: Array) -> pl.DataFrame:
    """The table's rows at these positions, in that order."""
    found, start, ordered = [], 0, np.sort(positions)
    for batch in file.batches:
        assert batch.frame is not None
        low, high = np.searchsorted(ordered, [start, start + len(batch)])
        found.append(batch.frame[ordered[low:high] - start])
        start += len(batch)
        if high == len(ordered):
            break
    frame: pl.DataFrame = pl.concat(found, how="diagonal_relaxed")[
        np.searchsorted(ordered, positions)
    ]
    absent = [name for name in file.survey.input_format.names if name not in frame.columns]
    return frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)


def write_condensed(condensed: Condensed, file: TrainingFile, path: Path) -> None:
    """A table as a table; a matrix as npz, svmlight, pictures or a table, by the file's name."""
    expected = file.survey.input_format
    encoding, vocabulary = expected.encoding, expected.labels
    if isinstance(encoding, TableEncoding):
        assert condensed.batch.frame is not None
        writers.write_table([condensed.batch.frame], path, header=expected.has_header)
        return
    X: Matrix = condensed.batch.X
    labels, kind = np.array(vocabulary.levels)[condensed.y].tolist(), _matrix_format(path, encoding)
    weights = {} if condensed.weights is None else {"weight": condensed.weights}
    if kind == "svmlight":
        writers.write_svmlight(
            path, X, labels, 1 if encoding.first_index is None else encoding.first_index
        )
    elif kind == "images":
        writers.write_images(path, X.reshape(-1, *encoding.shape), labels)
    elif kind == "npz":
        writers.write_npz(
            path,
            X=dense(X).reshape(-1, *encoding.shape),
            y=vocabulary.typed()[condensed.y],
            **weights,
        )
    else:
        frame = pl.DataFrame(dense(X), [f"x{j}" for j in range(X.shape[1])], orient="row")
        extras = {"label": labels, **weights}
        writers.write_table(
            [frame.with_columns(pl.Series(name, cells) for name, cells in extras.items())], path
        )
