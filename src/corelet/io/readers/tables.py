"""Parquet, xlsx and JSON Lines."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

import fastexcel
import polars as pl
from pyarrow import parquet

from corelet import limits
from corelet.io.batch import BATCH_CELLS, Batch
from corelet.io.options import ReadOptions
from corelet.io.readers.layout import find_layout, without_empty_rows
from corelet.io.readers.streams import text_chunks
from corelet.tables.frames import flatten


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """A batch at a time, whatever the size of the row groups."""
    with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        size = max(BATCH_CELLS // max(len(names), 1), 256)
        for batch in file.iter_batches(size, columns=names, use_threads=False):
            yield Batch(flatten(pl.DataFrame(batch)), has_header=True)


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """One object a line; a key that a line lacks is a missing value."""
    for lines in text_chunks(path, options):
        if text := "".join(lines).strip():
            frame = pl.read_ndjson(io.BytesIO(text.encode()), infer_schema_length=None)
            yield Batch(flatten(frame), has_header=True)


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """One sheet, through the same search for titles and a header as a text file."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.archive_members(archive)
    workbook = fastexcel.read_excel(path.read_bytes())
    names = workbook.sheet_names
    if options.sheet is not None and options.sheet not in names:
        raise ValueError(f"`sheet` {options.sheet}: the sheets are {names}.")
    sheets = (
        workbook.load_sheet(name, header_row=None, dtypes="string")
        for name in ([options.sheet] if options.sheet else names)
    )
    sheet = next((sheet for sheet in sheets if sheet.height), None)
    if sheet is None:
        raise ValueError("The file has no rows.")
    if options.sheet is None and len(names) > 1:
        options.notify(f"Read sheet {sheet.name!r} of {names}. Use `sheet` for another.")
    grid = sheet.to_polars().cast(pl.String).fill_null("")
    layout = find_layout([list(row) for row in grid.head(200).iter_rows()], options)
    grid.columns = layout.names
    yield Batch(
        layout.trim(without_empty_rows(grid[layout.n_skipped :], options)), layout.has_header
    )
