"""Cells as text, and the marks that people write for a gap."""

from collections import Counter

import numpy as np
import polars as pl

from corelet._types import Array, Notify
from corelet.tables.vocabulary import MISSING, UNSEEN, Vocabulary, quote_some

# These are ordinary categories, but among numbers or dates they only mark a gap.
_GAPS = [*MISSING, "-", "--", "–", "—", ".", "none", "missing", "unknown"]


def as_text(cells: pl.Series) -> pl.Series:
    """Each cell as text without its surrounding spaces."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return pl.Series(
            cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String
        )
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String).str.strip_chars()


def is_gap(cells: pl.Series) -> pl.Series:
    """Where a column of numbers or dates has no value."""
    if cells.dtype.is_float():
        return pl.Series(np.isnan(cells.to_numpy()))
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return cells.is_null()
    return as_text(cells).str.to_lowercase().is_in(_GAPS).fill_null(True)


def is_filled(cells: pl.Series) -> Array:
    """Where a column of categories has a value."""
    return np.asarray(Vocabulary(("",)).codes(cells) == UNSEEN)


def count_spellings(cells: pl.Series) -> Counter[str]:
    """How often each text occurs, with "" for an empty cell."""
    return Counter(dict(as_text(cells).fill_null("").alias("text").value_counts().iter_rows()))


def distinct_texts(cells: pl.Series) -> tuple[Array, Array]:
    """The different texts, and which of them each cell has."""
    text = as_text(cells).fill_null("")
    distinct = text.unique()
    return distinct.to_numpy(), text.cast(pl.Enum(distinct)).to_physical().to_numpy()


def text_series(values: Array) -> pl.Series:
    """An array of one value a row, as the text that each prints as."""
    if values.ndim != 1 and values.size != len(values):
        raise ValueError(f"Expected one value a row, but the shape is {values.shape}.")
    if values.dtype.kind in "iu":
        return as_text(pl.Series(values.ravel().astype(values.dtype.newbyteorder("="))))
    return pl.Series(values.ravel().astype(str).tolist(), dtype=pl.String)


def without_final_dots(cells: pl.Series, known: Vocabulary, notify: Notify) -> pl.Series:
    """The cells, less a final dot where no known value has one and the rest is known."""
    if cells.dtype != pl.String or any(level.endswith(".") for level in known.levels):
        return cells
    text = as_text(cells)
    dotted = text.filter(text.str.ends_with(".")).unique().sort()
    if not (matched := [t for t in known.unseen(dotted) if known.code(t[:-1]) != UNSEEN]):
        return cells
    notify(f"{quote_some(matched)} are read without the final dot, which training never had.")
    return text.replace(matched, [t[:-1] for t in matched])
