"""Tables whose format names their columns: Parquet, JSON, ARFF and xlsx."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import fastexcel
import polars as pl

from corelet import limits
from corelet._types import ignore
from corelet.data.files.batch import BATCH_CELLS, Batch
from corelet.data.files.options import ReadOptions
from corelet.data.files.readers.layout import find_layout
from corelet.data.files.readers.streams import text_chunks, text_lines
from corelet.data.tables.frames import flatten
from corelet.data.tables.vocabulary import fold_name

COMMENT_MARKS = ("#", "//")
_ARFF_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""")


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """By PyArrow if it is installed, for it has more types and is quicker in large row groups."""
    if find_spec("pyarrow"):
        from corelet.data.tables.arrow import parquet_frames

        frames = parquet_frames(path, _batch_size)
    else:
        frames = _parquet_frames(path)
    for frame in frames:
        columns = frame.select(pl.exclude(r"^__index_level_.*$"))  # The index of a pandas frame.
        yield Batch(flatten(columns), has_header=True, has_nulls=True)


def _batch_size(n_columns: int) -> int:
    return max(BATCH_CELLS // max(n_columns, 1), 256)


def _parquet_frames(path: Path) -> Iterator[pl.DataFrame]:
    """By slices, because Polars' batches would hold a whole row group in memory."""
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    try:
        n_columns = table.head(1).collect().width
    except (pl.exceptions.InvalidOperationError, pl.exceptions.PanicException) as error:
        raise ValueError(
            "A column has a type that only PyArrow reads, such as a 256-bit decimal or a time zone "
            "of +05:30. Install corelet's 'arrow' extra."
        ) from error
    n_rows = _batch_size(n_columns)
    for start in range(0, table.select(pl.len()).collect().item(), n_rows):
        yield table.slice(start, n_rows).collect()


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """One object a line; a key that a line lacks is a missing value."""
    for lines in text_chunks(path, options):
        rows = [line for line in lines if not line.startswith(COMMENT_MARKS)]
        if len(rows) < len(lines):
            options.notify(f"Skipped {len(lines) - len(rows):,} comment line(s).")
        if text := "".join(rows).strip():
            frame = pl.read_ndjson(_strict_json(text), infer_schema_length=None)
            yield Batch(flatten(frame), has_header=True, has_nulls=True)


def read_json_array(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """One list of objects, read whole."""
    text = "".join(line for line in text_lines(path, options) if not line.startswith(COMMENT_MARKS))
    frame = pl.read_json(_strict_json(text), infer_schema_length=None)
    yield Batch(flatten(frame), has_header=True, has_nulls=True)


def _strict_json(text: str) -> io.BytesIO:
    """Python writes NaN and Infinity, which JSON lacks. Outside strings they become null."""
    if "NaN" in text or "Infinity" in text:
        text = re.sub(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity', lambda match: match[1] or "null", text)
    return io.BytesIO(text.encode())


def read_arff(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """Weka's format: a line for each attribute, then comma-separated rows."""
    numbered = enumerate(map(str.strip, text_lines(path, options)), 1)
    lines = ((number, line) for number, line in numbered if line and line[0] != "%")
    schema = {}
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ARFF_ATTRIBUTE.match(line):
            name, declared_type = attribute.groups()
            is_nominal = declared_type.startswith("{")
            schema[name.strip("'\"")] = pl.Categorical if is_nominal else pl.String

    def split_row(number: int, line: str) -> list[str]:
        quote = '"' if re.search(r'(^|,)\s*"', line) else "'"
        row = next(csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True))
        if line[0] == "{" or len(row) != len(schema):
            raise ValueError(
                f"Line {number} does not have {len(schema)} cells. Sparse ARFF is not read."
            )
        return row

    batch_rows = BATCH_CELLS // 4 // (len(schema) + 1) + 1
    while rows := [split_row(number, line) for number, line in islice(lines, batch_rows)]:
        yield Batch(pl.DataFrame(rows, schema, orient="row"), has_header=True)


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """One sheet, through the same search for titles and a header as a text file."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.archive_members(archive)
    workbook = fastexcel.read_excel(path.read_bytes())
    names = workbook.sheet_names
    if options.sheet is not None and options.sheet not in names:
        raise ValueError(f"`sheet` {options.sheet}: the sheets are {names}.")
    sheets = [options.sheet] if options.sheet else names
    known_names = set(map(fold_name, options.known_names))

    def sheet_score(name: str) -> tuple[int, bool]:
        """The number of expected columns in the sheet, and whether it holds a table at all."""
        head = [list(row) for row in _text_grid(workbook, name, 50).iter_rows()]
        try:
            columns = find_layout(head, replace(options, notify=ignore)).names
        except ValueError:
            return 0, False
        return len(known_names & set(map(fold_name, columns))), True

    name = max(sheets, key=sheet_score) if len(sheets) > 1 else sheets[0]
    if options.sheet is None and len(names) > 1:
        options.notify(f"Read sheet {name!r} of {names}. Use `sheet` for another.")
    grid = _text_grid(workbook, name)
    layout = find_layout([list(row) for row in grid.head(200).iter_rows()], options)
    # Read as text, numbers are rounded to nine decimals, so they are read again as floats.
    numbers = workbook.load_sheet(name, header_row=None, dtypes="float").to_polars()
    grid = pl.DataFrame(list(map(_with_stored_digits, grid, numbers)))
    grid.columns = layout.names
    table = layout.trim(grid[layout.n_skipped :], options)
    yield Batch(pl.DataFrame([_fractions_as_floats(cells) for cells in table]), layout.has_header)


def _text_grid(
    workbook: fastexcel.ExcelReader, sheet: str, n_rows: int | None = None
) -> pl.DataFrame:
    cells = workbook.load_sheet(sheet, header_row=None, dtypes="string", n_rows=n_rows)
    return cells.to_polars().cast(pl.String).fill_null("")


def _with_stored_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """The text, with each number that it rounds written in full."""
    was_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(was_rounded, text).alias(text.name)


def _fractions_as_floats(text: pl.Series) -> pl.Series:
    """A numeric column with fractions as floats, so that no decimal mark can change its values."""
    numbers = text.cast(pl.Float64, strict=False)
    is_numeric = numbers.count() == (text != "").sum()
    return numbers if is_numeric and (numbers % 1 != 0).any() else text
