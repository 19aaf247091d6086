"""How a model's input becomes its features: a table column by column, or a matrix by scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import sparse

from corelet._types import Array, Matrix
from corelet.io.batch import Batch
from corelet.io.columns import Column, Notify
from corelet.io.values import Style, parse_numbers
from corelet.io.vocabulary import quote_some
from corelet.rows import dense
from corelet.rows.dataset import require_finite


def fold_name(name: str) -> str:
    """A column's name without regard to case, spaces or underscores."""
    return "".join(name.casefold().replace("_", " ").split())


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    """The column of this name, allowing for case and spacing where that is unambiguous."""
    if wanted in names:
        return wanted
    alike = [name for name in names if fold_name(name) == fold_name(wanted)]
    return alike[0] if len(alike) == 1 else None


def resolve_column(wanted: str, names: Sequence[str], flag: str) -> str:
    """The column with this name, or at this position: 0 is the first and -1 the last."""
    if (found := find_column(wanted, names)) is not None:
        return found
    if wanted.removeprefix("-").isdecimal() and -len(names) <= int(wanted) < len(names):
        return names[int(wanted)]
    raise ValueError(
        f"{flag} {wanted}: there is no such column. The columns are {quote_some(names, 20)}; "
        f"their positions run from 0 to {len(names) - 1}."
    )


@dataclass(frozen=True)
class TableEncoding:
    """The encoded columns, with all the training file's ``names`` and its style."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]
    label: str | None
    has_header: bool
    style: Style
    separator: str | None = None
    # Scaled features fit float32; a classifier fitted in Python may need more.
    precision: str = "float32"

    @property
    def n_features(self) -> int:
        """The width of an encoded row."""
        return sum(column.width for column in self.columns)

    def spans(self) -> Iterator[tuple[Column, slice]]:
        """Each column with the features that it makes."""
        start = 0
        for column in self.columns:
            yield column, slice(start, start + column.width)
            start += column.width

    def align(self, batch: Batch) -> pl.DataFrame:
        """The batch's table under the training file's names, by position if either has none."""
        frame = (
            batch.frame if batch.frame is not None else pl.DataFrame(dense(batch.X), orient="row")
        )
        needed = [column.name for column in self.columns]
        named = batch.has_header and all(find_column(name, frame.columns) for name in needed)
        if named or (
            batch.has_header and (self.has_header or set(frame.columns) <= set(self.names))
        ):
            return frame
        for layout in (
            list(self.names),
            [name for name in self.names if name != self.label],
            needed,
        ):
            if len(layout) == frame.width:
                return frame.rename(dict(zip(frame.columns, layout, strict=True)))
        raise ValueError(
            f"The data has {frame.width} columns, to be matched by position, but the model was "
            f"trained on {len(self.names)} with the label."
        )

    def encode(self, batch: Batch, notify: Notify) -> Array:
        """The batch's features."""
        frame = self.align(batch)
        present = set(frame.columns)
        found = [
            c.name if c.name in present else find_column(c.name, frame.columns)
            for c in self.columns
        ]
        missing = [c.name for c, name in zip(self.columns, found, strict=True) if name is None]
        if missing:
            raise ValueError(
                f"The data lacks columns that the model needs: {quote_some(missing, 10)}."
            )
        # The training file's decimal mark says nothing about a file of another dialect.
        trained = (
            self.style if batch.separator == self.separator else replace(self.style, decimal=None)
        )
        style = batch.style.otherwise(trained).otherwise(batch.likely_style)
        X = np.zeros((frame.height, self.n_features), self.precision)
        for (column, span), name in zip(self.spans(), found, strict=True):
            column.encode(frame[str(name)], style, X[:, span], notify)
        return X

    def snap(self, X: Array) -> Array:
        """The features of the nearest rows that could be written to a table."""
        legal = np.empty_like(X)
        for column, span in self.spans():
            legal[:, span] = column.snap(X[:, span])
        return legal

    def decode(self, X: Array) -> pl.DataFrame:
        """The table that these features stand for."""
        return pl.DataFrame([column.decode(X[:, span]) for column, span in self.spans()])


@dataclass(frozen=True)
class MatrixEncoding:
    """``(x - offset) / scale``, with what is needed to write such rows again."""

    offset: Array
    scale: Array
    # The shape of one row as it was stored, and its type.
    shape: tuple[int, ...]
    dtype: str
    # In svmlight, the index of the first feature.
    first_index: int | None = None
    precision: str = "float32"

    @property
    def n_features(self) -> int:
        """The width of an encoded row."""
        return len(self.scale)

    @property
    def is_image(self) -> bool:
        """Whether a row is a picture, grey or in colour."""
        return len(self.shape) == 2 or (len(self.shape) == 3 and self.shape[2] in (1, 3, 4))

    def encode(self, batch: Batch, notify: Notify) -> Matrix:
        """The batch's features."""
        X: Matrix
        if batch.frame is not None:
            X = self._from_table(batch.frame, batch.style.otherwise(batch.likely_style))
        else:
            X = self._from_indices(batch.X, notify) if batch.is_indexed else batch.X
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"The data has {X.shape[1]} features, but the model needs {self.n_features}."
            )
        require_finite(X)
        if sparse.issparse(X) and not self.offset.any():
            return sparse.csr_matrix(X.multiply(1 / self.scale), dtype=self.precision)
        precise = np.result_type(X.dtype, self.precision)
        scaled = dense(X) - self.offset.astype(precise)
        scaled /= self.scale.astype(precise)
        return scaled.astype(self.precision, copy=False)

    def _from_table(self, frame: pl.DataFrame, style: Style) -> Array:
        if frame.width != self.n_features:
            raise ValueError(
                f"The table has {frame.width} columns, but the model needs "
                f"{self.n_features}, by position."
            )
        return np.column_stack(
            [parse_numbers(cells, style).to_numpy() for cells in frame.iter_columns()]
        )

    def _from_indices(self, X: Matrix, notify: Notify) -> Matrix:
        """Place svmlight's features by their own indices, so that a narrower file cannot shift."""
        first = self.first_index
        if first is None:  # A model from an array: LIBSVM's convention, unless index 0 is used.
            first = 0 if X[:, :1].nnz else 1
            notify(
                f"The model was not trained on svmlight; index {first} is taken as its "
                "first feature."
            )
        if X[:, :first].nnz:
            raise ValueError(
                "The file uses index 0, but the training file counted from 1. Renumber it."
            )
        if X[:, first + self.n_features :].nnz:
            notify(
                f"Features past index {first + self.n_features - 1} were not in the "
                "training file, and are ignored."
            )
        X = X[:, first : first + self.n_features]
        X.resize(X.shape[0], self.n_features)
        return X

    def snap(self, X: Array) -> Array:
        """The features of the nearest rows that the input's type can hold."""
        if np.dtype(self.dtype).kind == "f":
            return X
        offset, scale = self.offset.astype(X.dtype), self.scale.astype(X.dtype)
        return np.asarray((np.rint(X * scale + offset) - offset) / scale)

    def decode(self, X: Matrix) -> Matrix:
        """The rows in the input's units and type."""
        whole = np.dtype(self.dtype).kind != "f"
        if sparse.issparse(X):
            rows = sparse.csr_matrix(X.multiply(self.scale))
            return (rows.rint() if whole else rows).astype(self.dtype)
        rows = X * self.scale + self.offset
        return (np.rint(rows) if whole else rows).astype(self.dtype)


Encoding = TableEncoding | MatrixEncoding
