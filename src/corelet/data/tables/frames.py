"""Any library's data frame as a flat Polars frame."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from corelet import limits

# A small job takes Polars a millisecond, unless its threads are gone.
_PROBE_SECONDS = 5


@cache
def _has_threads(process_id: int) -> bool:
    """Whether Polars answers in this process. A forked child does not inherit its threads.

    ``process_id`` is only the key of the cache.
    """
    query = pl.LazyFrame({"cells": ["a", "b"]}).select(pl.all().str.to_uppercase().unique())
    probe = threading.Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return not probe.is_alive()


@cache
def _first_process_id() -> int:
    """The ID of the process that first read a table. A forked child inherits the answer."""
    return os.getpid()


def as_frame(X: Any) -> tuple[pl.DataFrame, bool]:
    """A data frame or a 2D array as a flat frame, and whether its columns came with names."""
    if _first_process_id() != os.getpid() or not _has_threads(os.getpid()):
        raise RuntimeError(
            "This process was forked after its parent read a table, and Polars would hang here. "
            "Start workers with multiprocessing.get_context('spawn'), or use joblib."
        )
    if nw.dependencies.is_pandas_dataframe(X):
        if X.columns.has_duplicates:
            raise ValueError(f"The column {X.columns[X.columns.duplicated()][0]!r} occurs twice.")
        # pandas numbers the columns of a table without a header, and we name them by those numbers.
        names = [name if isinstance(name, str) else f"column_{name}" for name in X.columns]
        columns = [_named(_from_pandas, X[old], new) for old, new in zip(X, names, strict=True)]
        has_names = list(X.columns) != list(range(len(names)))
        return flatten(pl.DataFrame(columns)), has_names
    if nw.dependencies.is_pyarrow_table(X):
        pairs = zip(X.columns, X.column_names, strict=True)
        columns = [_named(_from_arrow, cells, name) for cells, name in pairs]
        return flatten(pl.DataFrame(columns)), True
    if isinstance(X, pl.LazyFrame):
        return flatten(X.collect()), True
    if nw.dependencies.is_into_dataframe(X):
        return flatten(nw.from_native(X, eager_only=True).to_polars()), True
    rows = np.asarray(X)
    if rows.dtype.kind not in "biuf":
        rows = rows.astype(str)
    return pl.DataFrame(rows, orient="row"), False


def _named(convert: Callable[[Any], pl.Series], cells: Any, name: str) -> pl.Series:
    """The converted column under this name, or an error that names it."""
    try:
        return convert(cells).alias(name)
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        TypeError,
    ) as error:
        dtype = cells.type if nw.dependencies.is_pyarrow_chunked_array(cells) else cells.dtype
        raise ValueError(
            f"Column {name!r} holds {dtype} values, which cannot be read. Convert or drop it."
        ) from error


def _from_arrow(cells: Any) -> pl.Series:
    from corelet.data.tables.arrow import from_arrow

    return from_arrow(cells)


def _from_pandas(cells: Any) -> pl.Series:
    """Polars' own conversion needs PyArrow, which pandas does not."""
    pd = nw.dependencies.get_pandas()
    if isinstance(cells.array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(cells.array.__arrow_array__())
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if cells.dtype.name in ("float16", "float128"):
        cells = cells.astype(float)
    dtype = cells.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(cells.to_numpy(dtype.newbyteorder("=")), nan_to_null=True)
    if dtype.kind in "mM":
        return _from_times(cells)
    if isinstance(dtype, pd.IntervalDtype):
        ends = {end: pd.Series(getattr(cells.array, end)) for end in ("left", "right")}
        return pl.DataFrame({end: _from_pandas(ends[end]) for end in ends}).to_struct()

    is_missing = cells.isna().to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):  # Its levels may be anything, such as intervals.
        levels = pl.Series([*map(str, dtype.categories), None], dtype=pl.String)
        return levels.cast(pl.Categorical).gather(cells.array.codes.astype(np.intp))
    if isinstance(dtype, pd.PeriodDtype):
        numbers = cells.array.asi8
    elif dtype.kind in "biuf":  # One of pandas' nullable types.
        numbers = cells.to_numpy(dtype.numpy_dtype, na_value=False)
    else:
        return _from_objects(cells.to_numpy(object, copy=True, na_value=None).tolist())
    return pl.Series(numbers).set(pl.Series(is_missing), None)


def _from_times(cells: Any) -> pl.Series:
    if cells.dt.unit == "s":  # Polars has no such unit.
        cells = cells.dt.as_unit("ms")
    zone = getattr(cells.dtype, "tz", None)
    if zone is None:
        return pl.Series(cells.to_numpy())
    in_utc = pl.Series(cells.dt.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
    try:
        return in_utc.dt.convert_time_zone(str(zone))
    except pl.exceptions.ComputeError:  # Polars has no such zone, and text keeps the wall clock.
        return _from_pandas(cells.dt.strftime("%Y-%m-%d %H:%M:%S%z"))


def _from_objects(cells: list[Any]) -> pl.Series:
    """Lists and records keep their structure. Other objects may be mixed, so they become text."""
    if any(isinstance(cell, list | dict | np.ndarray) for cell in cells[:20]):
        values = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
        rows = [[value] for value in values]  # As rows, all records count towards the fields.
        return pl.DataFrame(rows, orient="row", infer_schema_length=None, strict=False).to_series()
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """Spread nested records, and numeric lists of one length, over columns with dotted names."""
    columns: list[pl.Series] = []
    for cells in frame.iter_columns():
        if isinstance(cells.dtype, pl.BaseExtension):  # Such as pandas' periods.
            cells = cells.ext.storage()
        if cells.dtype == pl.Array:
            cells = cells.arr.to_list()
        if isinstance(cells.dtype, pl.List) and cells.dtype.inner.is_numeric():
            lengths = cells.drop_nulls().list.len().unique()
            if len(lengths) == 1 and lengths[0]:
                columns += [
                    cells.list.get(index, null_on_oob=True).alias(f"{cells.name}.{index}")
                    for index in range(lengths[0])
                ]
                continue
        if cells.dtype == pl.Struct:
            inner = flatten(cells.struct.unnest())
            columns += [field.alias(f"{cells.name}.{field.name}") for field in inner.iter_columns()]
        elif cells.dtype == pl.Duration:
            columns.append(cells.dt.total_microseconds() / 1e6)
        else:
            columns.append(cells)
    limits.require_within(len(columns), limits.MAX_COLUMNS, "Columns")
    return pl.DataFrame(columns)
