"""Encode a data frame of mixed columns for condensing, and give the result back as such a frame."""

from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from corelet._types import Array, ignore, warn
from corelet.core.rows import dense
from corelet.data.inputs import arrays
from corelet.data.inputs.format import InputFormat
from corelet.data.inputs.raw import infer_format, sample_frame
from corelet.data.inputs.restoring import restore_rows
from corelet.data.tables.columns import Category, Number
from corelet.data.tables.frames import as_frame
from corelet.data.tables.vocabulary import UNSEEN
from corelet.data.tables.writing import written_like


class MixedFrame:
    """A user's data frame, with its features and the way back from features to a frame like it.

    Parameters
    ----------
    frame : data frame
        Of any library. A Dask frame's columns are inferred from a sample.
    is_shared : bool, default=False
        Whether the rows are to be passed on. Then no column's type names a level that no row has.
    has_cycles : bool, default=False
        Whether dates also give their hour, weekday and season, which a summary's teacher needs.

    Attributes
    ----------
    features : array of shape (n_rows, n_features)
        The encoded rows, with missing-value indicators. They are lazy for a Dask frame.
    layout : Layout
        What each feature means.
    """

    def __init__(self, frame: Any, is_shared: bool = False, has_cycles: bool = False) -> None:
        self._is_shared = is_shared
        self._dask_frame = frame if arrays.is_dask(frame) else None
        if self._dask_frame is not None:
            frame = sample_frame(frame)
        self._frame = nw.from_native(frame, eager_only=True)
        self._table = as_frame(frame)[0]
        input_format, self._encoding = infer_format(
            self._table, warn, marks_gaps=True, has_cycles=has_cycles
        )
        if self._table.width != len(self._frame.columns):
            raise ValueError("The frame has nested columns. Flatten them first.")

        X = input_format.features(self._table, warn)
        self.features, self.layout = X, self._encoding.layout
        self._bounds = X.min(axis=0), X.max(axis=0)
        # For each categorical column, a row that has each of its levels.
        self._level_rows = {
            column.name: X[:, span].argmax(axis=0)
            for column, span in self._encoding.spans()
            if isinstance(column, Category)
        }
        if self._dask_frame is not None:
            from corelet.core.rows import cluster

            encode = partial(_encode_partition, input_format=input_format)
            self.features = cluster.map_rows(encode, self._dask_frame, X[:0])

    def snap(self, X: Array) -> Array:
        """The features, of shape (n_rows, n_features), of the nearest rows that the frame can hold.

        Values stay in their column's range, which its type is sure to hold.
        """
        return self._encoding.snap(X.clip(*self._bounds))

    def rows(self, X: Array, positions: Array | None = None) -> Any:
        """The rows ``X``, of shape (n_rows, n_features), as a frame of the user's kind and types.

        ``positions``, of shape (n_rows,), has each real row's position in the user's frame, and -1
        for a made-up row. Columns that were left out, such as IDs, are empty in every row.
        """
        X = dense(X)
        positions = np.full(len(X), -1) if positions is None else positions
        is_real = positions >= 0
        frame, table = self._frame, self._table
        if self._dask_frame is not None and is_real.any():
            from corelet.core.rows import cluster

            # The real rows are fetched, and appended to the sample.
            extended = cluster.with_rows_at(frame.to_native(), self._dask_frame, positions[is_real])
            positions = np.where(is_real, len(frame) + np.cumsum(is_real) - 1, -1)
            frame, table = nw.from_native(extended), as_frame(extended)[0]

        real_rows = table[self._encoding.names][positions[is_real]]
        restored = restore_rows(self._encoding, X, is_real, real_rows)
        encoded_columns = {column.name: column for column, _ in self._encoding.invertible_spans()}
        columns = []
        for name, original in zip(table.columns, frame.iter_columns(), strict=True):
            column = encoded_columns.get(name)
            if column is None:
                cells = _take(original, np.full(len(X), -1))
            elif isinstance(column, Category):
                cells = self._convert_levels(column, restored[name], original, positions)
            else:
                cells = self._convert_values(column, restored[name], original, positions)
            if self._is_shared:
                cells = _without_unused_levels(cells)
            columns.append(cells.to_frame())
        return nw.concat(columns, how="horizontal").to_native()

    def _convert_levels(
        self, column: Category, levels: pl.Series, original: Any, positions: Array
    ) -> Any:
        """Restored levels in the user's type. A level may be any object, so each is copied."""
        codes = column.vocabulary.codes(levels)
        level_rows = np.where(codes == UNSEEN, -1, self._level_rows[column.name][codes])
        return _take(original, np.where(positions >= 0, positions, level_rows))

    def _convert_values(
        self, column: Number, values: pl.Series, original: Any, positions: Array
    ) -> Any:
        """Restored numbers or dates in the user's type. Real cells are copied as they stand."""
        is_made_up = (positions < 0) & values.is_not_null().to_numpy()
        # Any real cell that is not missing shows the type of object to make.
        all_cells = self._table[column.name]
        example_row = int(all_cells.is_not_null().arg_true()[0])
        cells = _take(original, np.where(is_made_up, example_row, positions))
        if not is_made_up.any():
            return cells
        made_up, example = values.filter(is_made_up), original[example_row]
        if made_up.dtype.is_numeric() and isinstance(example, str):
            decimal_mark = self._encoding.dialect.of(column.name).decimal or "."
            made_up = written_like(made_up, all_cells, column, decimal_mark)
        objects = [_as_type_of(example, value) for value in made_up.to_list()]
        return _put(cells, np.flatnonzero(is_made_up), objects)


def _encode_partition(partition: Any, input_format: InputFormat) -> Any:
    return input_format.features(as_frame(partition)[0], ignore)


def _as_type_of(example: Any, value: Any) -> Any:
    """Undo ``as_frame`` for one value: it makes numbers of durations, and text of objects."""
    if isinstance(example, timedelta):
        return timedelta(seconds=value)
    if hasattr(example, "ordinal"):  # A pandas Period.
        return type(example)(ordinal=value, freq=example.freq)
    if isinstance(example, Decimal):
        return Decimal(str(value))
    if not (isinstance(value, str) and hasattr(example, "fromisoformat")):
        return value
    try:
        moment = type(example).fromisoformat(value)
    except ValueError:  # The column mixes kinds of object.
        return value
    return moment.replace(tzinfo=example.tzinfo) if isinstance(moment, datetime) else moment


def _take(cells: Any, rows: Array) -> Any:
    """The cells of a Narwhals series at these rows, and an empty cell for each -1."""
    is_empty = rows < 0
    cells = nw.maybe_reset_index(cells[np.maximum(rows, 0)])
    if not is_empty.any():
        return cells
    native = cells.to_native()
    if not nw.dependencies.is_pandas_series(native):
        return cells.scatter(np.flatnonzero(is_empty).tolist(), None)
    if native.dtype.kind in "biu":  # NumPy's integers and booleans cannot be missing.
        native = native.convert_dtypes()
    return nw.from_native(native.mask(is_empty), series_only=True)


def _put(cells: Any, rows: Array, values: list[Any]) -> Any:
    """A Narwhals series of the same type, with these values at these rows."""
    native = cells.to_native()
    if not nw.dependencies.is_pandas_series(native):
        return cells.scatter(rows.tolist(), values)
    # pandas refuses to assign a value that its column must round, but casts it willingly.
    objects = native.astype(object)
    objects.iloc[rows] = values
    return nw.from_native(objects.astype(native.dtype), series_only=True)


def _without_unused_levels(cells: Any) -> Any:
    if cells.dtype not in (nw.Categorical, nw.Enum):
        return cells
    native = cells.to_native()
    if nw.dependencies.is_pandas_series(native):
        return nw.from_native(native.cat.remove_unused_categories(), series_only=True)
    return cells.cast(nw.String).cast(nw.Categorical)
