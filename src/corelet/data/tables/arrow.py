"""PyArrow's arrays, and its reader of Parquet. Import this only where PyArrow is installed."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet


def from_arrow(cells: Any) -> pl.Series:
    """An Arrow array as a series, through the nearest type that Polars has."""
    try:
        return _converted(cells)
    except pa.ArrowException as error:
        raise TypeError(str(error)) from error


def _converted(cells: Any) -> pl.Series:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    dtype = cells.type
    if pa.types.is_dictionary(dtype) and pa.types.is_integer(dtype.value_type):
        return pl.Series(cells.cast(pa.dictionary(dtype.index_type, pa.string())))
    if isinstance(dtype, pa.BaseExtensionType):  # Such as pandas' periods, which are numbered.
        return _converted(cells.storage)
    if pa.types.is_timestamp(dtype) and dtype.tz and dtype.tz[0] in "+-":
        hours, minutes = map(int, dtype.tz.split(":"))
        if minutes:  # Polars has no such zone, and text keeps the wall clock.
            return pl.Series(pc.strftime(cells, "%Y-%m-%d %H:%M:%S%z"))
        cells = cells.cast(pa.timestamp(dtype.unit, f"Etc/GMT{-hours:+}"))
    elif pa.types.is_decimal256(dtype):
        cells = cells.cast(pa.float64(), safe=False)
    elif pa.types.is_struct(dtype):
        fields = zip(dtype, cells.flatten(), strict=True)
        return pl.DataFrame({field.name: _converted(inner) for field, inner in fields}).to_struct()
    elif pa.types.is_nested(dtype) and re.search(r"decimal256|extension|tz=[+-]", str(dtype)):
        return pl.Series(list(map(str, cells.to_pylist())), dtype=pl.String)
    return pl.Series(cells)


def parquet_frames(path: Path, batch_size: Callable[[int], int]) -> Iterator[pl.DataFrame]:
    """A Parquet file's rows, ``batch_size(n_columns)`` at a time, whatever its row groups."""
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            n_rows = batch_size(len(file.schema_arrow))
            for batch in file.iter_batches(n_rows, use_threads=False):
                yield pl.DataFrame({name: _converted(batch[name]) for name in batch.schema.names})
    except pa.ArrowException as error:
        raise ValueError(str(error)) from error
