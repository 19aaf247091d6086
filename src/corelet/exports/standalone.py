"""From a user's rows to features with NumPy alone. This is copied into an exported module."""

from typing import Any

import numpy as np

from corelet import policy
from corelet._types import Array
from corelet.tables.vocabulary import Vocabulary, find_column, key_of


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell)


def _number(text: str, kind: str, decimal: str) -> float:
    """A number; a date as days since 1970; or a time of day as seconds."""
    if not key_of(text):
        return np.nan
    if kind == "date":
        return float((np.datetime64(text, "ms") - np.datetime64(0, "ms")) / np.timedelta64(1, "D"))
    if kind == "time" and ":" in text:
        parts = zip(text.split(":"), (3600, 60, 1), strict=False)
        return sum(float(part) * unit for part, unit in parts)
    return float(text.replace(".", "").replace(",", ".") if decimal == "," else text)


def _numbers(cells: Array, name: str, kind: str, decimal: str) -> Array:
    if cells.dtype.kind == "m":
        return np.asarray(cells / np.timedelta64(1, "s"))
    try:
        is_plain = cells.dtype.kind in "biuf"
        values = np.array(
            cells
            if is_plain
            else [_number(_text(c), kind, decimal if isinstance(c, str) else ".") for c in cells],
            float,
        )
    except ValueError as error:
        raise ValueError(
            f"Column {name!r} needs plain {kind}s, such as 1234.5, 2024-03-31 or 08:50: {error}"
        ) from None
    return np.where(np.isfinite(values), values, np.nan)


def _scaled(values: Array, offset: Any, scale: Any) -> Array:
    bound = np.where(scale == 1, np.inf, policy.MAX_FEATURE)
    return np.asarray(np.clip((values - offset) / scale, -bound, bound))


def table_features(rows: Any, order: list[str], columns: list[dict[str, Any]]) -> Array:
    """The features of a data frame, or of a dict of columns. Unnamed ones are in this ``order``."""
    features: list[Array] = []
    numbers: dict[str, Array] = {}
    if isinstance(rows, np.ndarray):
        rows = dict(enumerate(rows.T))
    given = list(getattr(rows, "columns", rows))
    is_unnamed = given == list(range(len(order)))
    names = dict(zip(order if is_unnamed else map(str, given), given, strict=True))
    for column in columns:
        name, kind = column["name"], column["kind"]
        if (found := find_column(name, names)) is None:
            raise ValueError(f"The data lacks the column {name!r}, which the model needs.")
        cells = np.atleast_1d(rows[names[found]])
        if kind == "category":
            vocabulary = Vocabulary(column["levels"])
            codes = np.array([vocabulary.code(_text(cell)) for cell in cells])
            features.append(codes[:, None] == np.arange(len(vocabulary.levels)))
        elif kind == "gap":
            features.append(np.isnan(numbers[name]))
        else:
            values = numbers[name] = _numbers(cells, name, kind, column["decimal"])
            filled = np.where(np.isnan(values), column["fill"], values)
            features.append(_scaled(filled, column["offset"], column["scale"]))
    return np.column_stack(features)


def matrix_features(rows: Any, offset: Array, scale: Array) -> Array:
    """The features of rows of numbers, or of pictures."""
    X = np.asarray(rows, float).reshape(len(rows), -1)
    if X.shape[1] != len(scale) or not np.isfinite(X).all():
        raise ValueError(f"Each row must have {len(scale)} finite numbers.")
    return _scaled(X, offset, scale)
