"""CSV and its relatives, as batches of text cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from corelet.io import limits
from corelet.io.batch import Batch
from corelet.io.options import ReadOptions
from corelet.io.readers.layout import find_layout, unguard, usual_width, without_empty_rows
from corelet.io.readers.streams import text_chunks
from corelet.io.values import Style

_SEPARATORS = "\t;,| "
_SAMPLE_ROWS = 200


def _first_rows(text: str, separator: str, quoted: bool) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of lines that end with each."""
    csv.field_size_limit(limits.MAX_LINE_BYTES)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True
    )
    ends, rows = [0], []
    for row in islice(reader, _SAMPLE_ROWS):
        rows.append(row)
        ends.append(reader.line_num)
    return rows, ends


def _uses_quotes(text: str, separator: str) -> bool:
    """Tab-separated text is often unquoted, with quotation marks that are just characters."""
    return separator != "\t" or not re.search(
        r'(^|\t)"(?:[^"\t\n]|"")*"[^"\t\n]', text[: 1 << 20], re.MULTILINE
    )


def _guess_separator(text: str) -> str:
    def regularity(separator: str) -> float:
        rows = [
            row for row in _first_rows(text, separator, _uses_quotes(text, separator))[0] if row
        ]
        width = usual_width(rows)
        share = sum(len(row) == width for row in rows) / max(len(rows), 1)
        # Decimal commas and spaces split rows regularly too, so a rarer mark wins a near tie.
        return (
            (share - 0.05 * _SEPARATORS.index(separator) - 0.4 * (separator == " "))
            if width > 1
            else -1
        )

    best = max(_SEPARATORS, key=regularity)
    return best if regularity(best) > 0.3 else ","


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """Every cell stays text: what it means is decided later, from the whole column."""
    chunks = text_chunks(path, options, quoted=True)
    text, separator = next(chunks, ""), options.separator
    if (nul := text.find("\0", 0, 10_000)) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise ValueError(
            f"{path.name} has a NUL byte on line {line}, so it is neither text nor a format "
            "that corelet reads."
        )
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the separator.
        text, separator = text[declared.end() :], separator or declared[1]
    separator = separator or _guess_separator(text[: 4 << 20])
    quoted = _uses_quotes(text, separator)
    rows, ends = _first_rows(text, separator, quoted)
    layout = find_layout(rows, options)
    n_lines = ends[layout.n_skipped]
    body = "".join(text.split("\n", n_lines)[n_lines:])
    n_lines += bool(declared)
    for chunk in chain([body], chunks):
        frame = _parse(chunk, layout.names, separator, quoted, n_lines, options)
        n_lines += chunk.count("\n")
        likely = Style(None if _may_group_digits(frame, chunk, separator) else ".")
        yield Batch(layout.trim(frame), layout.has_header, separator, likely_style=likely)


def _may_group_digits(frame: pl.DataFrame, text: str, separator: str) -> bool:
    """Whether a mark before three digits could be for thousands, if nothing else shows."""
    if separator == ";":
        return True
    if separator == "," and '"' not in text:
        return False

    def has(pattern: str) -> pl.Expr:
        return pl.all().str.contains(rf"^\W*{pattern}\W*$").any()

    # A point is decimal by custom, unless 1.250 stands beside 750.
    doubtful = has(r"\d{1,3},\d{3}") | (has(r"\d{1,3}\.\d{3}") & has(r"\d{3}") & (separator != ","))
    return any(frame.select(doubtful).row(0))


def _parse(
    text: str, names: list[str], separator: str, quoted: bool, n_lines: int, options: ReadOptions
) -> pl.DataFrame:
    if separator == " ":
        text = re.sub(r"^ +| +$|(?<= ) +", "", text, flags=re.MULTILINE)
    elif quoted and ' "' in text:  # A space before the opening quote would hide it.
        text = re.sub(rf'("(?:[^"]|"")*")|(?<={re.escape(separator)}) +(?=")', r"\1", text)
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.py_buffer((text + "\n").encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 30),
        arrow_csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if quoted else False,
            newlines_in_values=True,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    for row in odd:
        content = row.text.strip(f' \t\x1a"{separator}')
        line = n_lines + text.count("\n", 0, max(f"\n{text}\n".find(f"\n{row.text}\n"), 0)) + 1
        # A note has no separator, and stands after the table or is marked as a comment.
        is_note = content.startswith("#") or (
            row.actual_columns == 1 < row.expected_columns
            and separator not in text[text.rfind(row.text) :]
        )
        if content and is_note:
            options.notify(
                f"Skipped line {line}, which is not a row of the table: {content[:40]!r}."
            )
        elif content:
            raise ValueError(
                f"Line {line} has {row.actual_columns} cells, but the table has "
                f"{row.expected_columns}: "
                f"{row.text[:60]!r}. Mend it, or check --sep and --skip-rows."
            )
    frame = without_empty_rows(pl.DataFrame(table), options)
    return (
        pl.DataFrame([unguard(cells) for cells in frame.iter_columns()]) if "'" in text else frame
    )
