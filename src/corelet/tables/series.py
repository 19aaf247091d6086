"""A column's cells as text."""

from collections import Counter

import polars as pl

from corelet._types import Array


def as_text(cells: pl.Series) -> pl.Series:
    """Each cell as text without its surrounding spaces."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return pl.Series(
            cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String
        )
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String).str.strip_chars()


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
