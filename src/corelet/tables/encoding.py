"""How a model's input becomes its features: a table column by column, or a matrix by scaling."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from corelet._types import Array, Matrix, Notify
from corelet.model.schema import Fields
from corelet.rows import dense
from corelet.rows.dataset import require_finite
from corelet.tables.columns import KINDS, Cells, Column, Date, Dialect, Style
from corelet.tables.vocabulary import find_column, quote_some


@dataclass(frozen=True)
class TableEncoding:
    """The columns that make features, and the dialect that they were written in."""

    columns: tuple[Column, ...]
    dialect: Dialect
    # Scaled features fit float32; a model fitted in Python may need more.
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

    def select(self, table: Mapping[str, Cells]) -> dict[str, Cells]:
        """The cells of the columns that it needs, under their own names."""
        found = {column.name: find_column(column.name, table) for column in self.columns}
        if missing := [name for name, there in found.items() if there is None]:
            raise ValueError(
                f"The data lacks columns that the model needs: {quote_some(missing, 10)}."
            )
        return {name: table[str(there)] for name, there in found.items()}

    def dialect_of(self, table: Mapping[str, Cells], given: Style, presumed: Dialect) -> Dialect:
        """The dialect of another table, from the first rows of its numbers and dates."""
        cells = self.select(table)
        names = (column.name for column in self.columns if column.kind != "category")
        texts = {name: cells[name] for name in names if str(cells[name].dtype) == "String"}
        if not texts:
            return Dialect(given.otherwise(presumed.usual), presumed.exceptions, given)
        import polars as pl

        from corelet.tables.styles import settle

        return settle(pl.DataFrame(texts), given, presumed)

    def encode(self, table: Mapping[str, Cells], dialect: Dialect, notify: Notify) -> Array:
        """The features of a table, given as its columns by name."""
        cells = self.select(table)
        X = np.zeros((len(next(iter(cells.values()))), self.n_features), self.precision)
        for column, span in self.spans():
            column.encode(column.read(cells[column.name], dialect, notify), X[:, span])
        return X

    def snap(self, X: Array) -> Array:
        """The features of the nearest rows that could be written to a table."""
        legal = np.zeros_like(X)
        for column, span in self.spans():
            column.encode(column.decode(X[:, span]), legal[:, span])
        return legal

    def decode(self, X: Array) -> dict[str, Any]:
        """The table that these features stand for, as Polars series by name."""
        return {c.name: c.cells(c.decode(X[:, span])) for c, span in self.spans()}


@dataclass(frozen=True)
class MatrixEncoding:
    """``(x - offset) / scale``, with what is needed to write such rows again."""

    offset: Array
    scale: Array
    # The shape of one row as it was stored, and its type.
    shape: tuple[int, ...]
    dtype: str
    # Where features go by index, that of the first.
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

    def encode(self, X: Matrix) -> Matrix:
        """The rows' features."""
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


def encoding_fields(encoding: Encoding) -> Fields:
    """An encoding's part of the model file."""
    if isinstance(encoding, MatrixEncoding):
        stored = {
            "shape": encoding.shape,
            "dtype": encoding.dtype,
            "first_index": encoding.first_index,
        }
        return {
            "encoding": {"kind": "matrix", **stored},
            "offset": encoding.offset,
            "scale": encoding.scale,
        }

    def style_fields(style: Style) -> Fields:
        return {"decimal": style.decimal, "day_first": style.day_first}

    columns, dialect = encoding.columns, encoding.dialect
    return {
        "encoding": {
            "kind": "table",
            "columns": [{"kind": c.kind, "name": c.name, **c.fields()} for c in columns],
            "style": style_fields(dialect.usual),
            "column_styles": {name: style_fields(own) for name, own in dialect.exceptions.items()},
            "date_formats": {c.name: c.formats for c in columns if isinstance(c, Date)},
        }
    }


def read_encoding(fields: Fields) -> Encoding:
    """The encoding that ``encoding_fields`` describes."""
    own = fields["encoding"]
    if own["kind"] == "matrix":
        scaling = fields["offset"], fields["scale"]
        return MatrixEncoding(*scaling, tuple(own["shape"]), own["dtype"], own["first_index"])
    columns = []
    for stored in own["columns"]:
        values: Fields = {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
        column = KINDS[values.pop("kind")](**values)
        if isinstance(column, Date):
            formats = own.get("date_formats", {}).get(column.name, ())
            column = replace(column, formats=tuple(formats))
        columns.append(column)
    exceptions = {name: Style(**style) for name, style in own.get("column_styles", {}).items()}
    return TableEncoding(tuple(columns), Dialect(Style(**own["style"]), exceptions))
