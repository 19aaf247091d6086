"""A file's batches as a model's features."""

from collections.abc import Iterator

import polars as pl

from corelet._types import Matrix, Notify
from corelet.estimators.input_format import InputFormat
from corelet.io.batch import Batch
from corelet.tables.columns import Dialect, Style
from corelet.tables.encoding import MatrixEncoding
from corelet.tables.styles import JUDGED_ROWS

# Rows are encoded in pieces of about this many features, so a wide one-hot table stays small.
_PIECE_CELLS = 1 << 22


def usual_style(batch: Batch) -> Style:
    """A point is the decimal mark by custom, unless the file's first rows cast doubt on that."""
    if batch.frame is None or batch.separator is None:
        return Style(".")
    if batch.separator == ";":
        return Style()
    columns = [cells for cells in batch.frame.head(JUDGED_ROWS) if cells.dtype == pl.String]

    def has(cells: pl.Series, pattern: str) -> bool:
        return cells.str.contains(rf"^\W*{pattern}\W*$").any()

    doubtful = has(pl.concat(columns), r"\d{1,3},\d{3}")
    if batch.separator != ",":  # As where 1.250 stands beside 750.
        doubtful |= any(has(cells, r"\d{3}") and has(cells, r"\d{1,3}\.\d{3}") for cells in columns)
    return Style(None if doubtful else ".")


class BatchEncoder:
    """Encodes the batches of one file, whose dialect the first batch settles."""

    def __init__(
        self, expected: InputFormat, given: Style, notify: Notify, dialect: Dialect | None = None
    ) -> None:
        self._expected, self._given, self._notify, self._dialect = expected, given, notify, dialect

    def encode(self, batch: Batch) -> Iterator[tuple[slice, Matrix]]:
        """Runs of the batch's rows with their features, none of them large."""
        expected, encoding = self._expected, self._expected.encoding
        size = max(_PIECE_CELLS // encoding.n_features, 256)
        if batch.frame is None:
            X = batch.X
            if batch.is_indexed and isinstance(encoding, MatrixEncoding):
                X = _from_indices(X, encoding, self._notify)
                size = size if encoding.offset.any() else max(len(batch), 1)  # It stays sparse.
        else:
            table = expected.align(batch.frame.to_dict(), batch.has_header)
            self._dialect = self._dialect or expected.dialect_of(
                table, self._given, usual_style(batch), batch.separator
            )
        for rows in (slice(start, start + size) for start in range(0, len(batch), size)):
            if batch.frame is None:
                yield rows, expected.matrix_features(X[rows], self._notify)
            else:
                assert self._dialect is not None
                piece = {name: cells[rows] for name, cells in table.items()}
                yield rows, expected.table_features(piece, self._dialect, self._notify)


def _from_indices(X: Matrix, encoding: MatrixEncoding, notify: Notify) -> Matrix:
    """Place svmlight's features by their own indices, so that a narrower file cannot shift."""
    first = encoding.first_index
    if first is None:  # A model from an array: LIBSVM's convention, unless index 0 is used.
        first = 0 if X[:, :1].nnz else 1
        notify(
            f"The model was not trained on svmlight; index {first} is taken as its first feature."
        )
    if X[:, :first].nnz:
        raise ValueError(
            "The file uses index 0, but the training file counted from 1. Renumber it."
        )
    if X[:, first + encoding.n_features :].nnz:
        notify(
            f"Features past index {first + encoding.n_features - 1} were not in the "
            "training file, and are ignored."
        )
    X = X[:, first : first + encoding.n_features]
    X.resize(X.shape[0], encoding.n_features)
    return X
