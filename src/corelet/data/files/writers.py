"""Write tables and matrices, in the format that the file's name asks for."""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import polars as pl
from scipy import sparse
from xopen import xopen

from corelet import limits
from corelet._types import Array, Matrix
from corelet.core.atomic import atomic_file, atomic_folder
from corelet.data.files.readers.layout import FORMULA_START
from corelet.data.tables.series import as_text

SVMLIGHT_SUFFIXES = (".svm", ".svmlight", ".libsvm")
_COMPRESSIONS: dict[str, Any] = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst"}
# Excel's limits. One more row is left for the header.
SHEET_ROWS = 1_048_575
SHEET_COLUMNS = 16_384
_CELL_CHARACTERS = 32_767
# The formats that store each column's type.
TYPED_SUFFIXES = (".parquet", ".xlsx", ".jsonl", ".ndjson")
_PLAIN_NUMBER = r"^[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?$"
# What a folder's name cannot safely hold.
_UNSAFE_IN_NAME = re.compile(r'^\.|[. ]$|[\\/:*?"<>|%\x00-\x1f]')


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ``.csv`` for both ``a.csv`` and ``a.csv.gz``."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _COMPRESSIONS else suffix


@contextmanager
def _output(path: Path) -> Iterator[IO[bytes]]:
    """Standard output for ``-``; or else an atomic file, compressed as its suffix asks."""
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with ExitStack() as stack:
        file = stack.enter_context(atomic_file(path))
        if compression := _COMPRESSIONS.get(path.suffix.lower()):
            file = stack.enter_context(xopen(file, "wb", threads=0, format=compression))
        yield file


def _guard_formulas(cells: pl.Series) -> pl.Series:
    """Prevent formula injection: put an apostrophe before text that a spreadsheet would run."""
    if cells.dtype in (pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
    if cells.dtype != pl.String:
        return cells
    # A final apostrophe would make ours a quotation mark, so a space follows it.
    guarded = ("'" + cells).str.replace("'$", "' ")
    is_safe = cells.str.contains(rf"(?s){_PLAIN_NUMBER}|^'.*'$")
    needs_guard = cells.str.contains(rf"^'*{FORMULA_START}") & ~is_safe
    return guarded.zip_with(needs_guard.fill_null(False), cells).alias(cells.name)


def _for_csv(cells: pl.Series) -> pl.Series:
    """Cells for a text file: a time stamp keeps its zone, and what CSV cannot hold is text."""
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S%.f%:z")
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        cells = as_text(cells)
    return _guard_formulas(cells)


def write_table(
    frames: Iterable[pl.DataFrame],
    path: Path,
    *,
    header: bool = True,
    separator: str = ",",
    scratch: Path | None = None,
) -> None:
    """Parquet, xlsx, JSON Lines, TSV, or for any other name CSV. ``-`` is standard output.

    Parquet's parts wait in ``scratch``, or else in the system's temporary folder.
    """
    suffix = format_suffix(path)
    with _output(path) as file:
        if suffix == ".parquet":
            _write_parquet(frames, file, scratch)
        elif suffix == ".xlsx":
            _write_workbook(pl.concat(frames, how="vertical_relaxed"), file, header)
        elif suffix in (".jsonl", ".ndjson"):
            for frame in frames:
                file.write(frame.write_ndjson().encode())
        else:
            _write_csv(frames, file, header, "\t" if suffix == ".tsv" else separator)


def _write_csv(
    frames: Iterable[pl.DataFrame], file: IO[bytes], header: bool, separator: str
) -> None:
    for index, frame in enumerate(frames):
        names = _guard_formulas(pl.Series(frame.columns))
        columns = [_for_csv(cells).alias(name) for cells, name in zip(frame, names, strict=True)]
        text = pl.DataFrame(columns).write_csv(
            separator=separator,
            include_header=header and index == 0,
            datetime_format="%Y-%m-%d %H:%M:%S%.f",
        )
        file.write(text.encode())


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes], scratch: Path | None) -> None:
    """Polars cannot append to Parquet, so each frame goes to a scratch file, and it joins those."""
    with TemporaryDirectory(dir=scratch) as folder:
        parts = []
        for index, frame in enumerate(frames):
            frame.write_parquet(part := Path(folder, str(index)))
            parts.append(pl.scan_parquet(part, glob=False))
        if parts:
            pl.concat(parts, how="vertical_relaxed", parallel=False).sink_parquet(file)


def _write_workbook(frame: pl.DataFrame, file: IO[bytes], header: bool) -> None:
    from xlsxwriter import Workbook

    remedy = "Write CSV or Parquet."
    limits.require_within(frame.height, SHEET_ROWS, "Rows in a sheet", remedy)
    limits.require_within(frame.width, SHEET_COLUMNS, "Columns in a sheet", remedy)
    frame = pl.DataFrame(list(map(_for_sheet, frame)))
    for cells in frame.select(pl.col(pl.String)):
        longest = np.nanmax(np.append(cells.str.len_chars().to_numpy(), 0))
        subject = f"Characters in a cell of {cells.name!r}"
        limits.require_within(longest, _CELL_CHARACTERS, subject, remedy)
    options = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
        "in_memory": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    # The workbook is built in memory: after a failed write to a file, XlsxWriter would try again
    # during garbage collection.
    buffer = io.BytesIO()
    with Workbook(buffer, options) as workbook:
        sheet = workbook.add_worksheet()
        # The default handler would take text such as "{=1+1}" for an array formula.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        rows = [frame.columns, *frame.rows()] if header else frame.rows()
        for index, row in enumerate(rows):
            values = [_AllDigits(cell) if isinstance(cell, float) else cell for cell in row]
            sheet.write_row(index, 0, values)
    file.write(buffer.getvalue())


class _AllDigits(float):
    """A number that keeps its seventeenth digit, which XlsxWriter's format would drop."""

    def __format__(self, format: str) -> str:
        return repr(float(self))


def _for_sheet(cells: pl.Series) -> pl.Series:
    """Cells that a sheet can hold. It has no time zones, and only 15 digits for an integer."""
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        return cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    is_long = cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= 1e15).any()
    unsupported_types = (pl.Binary, pl.Time, pl.Categorical, pl.Enum, pl.Decimal)
    is_unsupported = cells.dtype.is_nested() or cells.dtype in unsupported_types
    return as_text(cells) if is_long or is_unsupported else cells


def write_npz(path: Path, **arrays: Any) -> None:
    """Write named arrays as a compressed npz file."""
    with _output(path) as file:
        np.savez_compressed(file, **arrays)


def write_svmlight(path: Path, X: Matrix, labels: Iterable[str], first_index: int) -> None:
    """Write svmlight's sparse text format, with the labels spelled as they are."""
    with _output(path) as file:
        for label, features in zip(labels, sparse_lines(X, first_index), strict=True):
            if re.search(r"[\s:#]", label):
                raise ValueError(f"svmlight cannot hold the label {label!r}. Write CSV or npz.")
            file.write(f"{label} {features}\n".encode())


def sparse_lines(X: Matrix, first_index: int) -> Iterator[str]:
    """Each row as ``index:value`` pairs."""
    for row in sparse.csr_matrix(X).sorted_indices():
        entries = zip(row.indices, row.data, strict=True)
        yield " ".join(f"{first_index + index}:{value!s}" for index, value in entries if value)


def write_images(folder: Path, pixels: Array, labels: list[str]) -> None:
    """Write PNG files, in one subfolder for each class.

    ``pixels`` has shape (n_pictures, height, width) or (n_pictures, height, width, n_channels).
    """
    from PIL import Image

    if pixels.dtype != np.uint8:
        raise ValueError(
            f"Pictures of type {pixels.dtype} cannot be written as PNG. Name an .npz file."
        )
    n_spellings = Counter(label.casefold() for label in set(labels))
    with atomic_folder(folder) as staging:
        for index, (picture, label) in enumerate(zip(pixels, labels, strict=True)):
            has_case_twin = n_spellings[label.casefold()] > 1
            class_folder = staging / _folder_name(label, has_case_twin)
            class_folder.mkdir(exist_ok=True)
            if picture.shape[2:] == (1,):
                picture = picture[..., 0]
            Image.fromarray(picture).save(class_folder / f"{index:05}.png")


def _folder_name(label: str, has_case_twin: bool) -> str:
    """A label as a name that is no path, and that stays distinct where the disk ignores case."""
    if has_case_twin and label != label.casefold():
        return _percent_encode(label)
    return _UNSAFE_IN_NAME.sub(lambda match: _percent_encode(match[0]), label)


def _percent_encode(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())
