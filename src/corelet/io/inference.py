"""Decide from a sample of its cells what kind of column each is."""

import re

import numpy as np
import polars as pl

from corelet._types import Array
from corelet.io import limits
from corelet.io.columns import Category, Column, Date, Notify, Number
from corelet.io.values import Style, as_text, is_gap
from corelet.io.vocabulary import Vocabulary, count_spellings, key_of, quote_some

# Unless asked for, only this many of a column's commonest values get a feature.
_AUTO_LEVELS = 200
# A column is of numbers if nearly all its cells parse, or most do and they are too varied for
# codes.
_NEARLY_ALL, _MOST, _FEW_LEVELS = 0.9, 0.5, 10
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)$|^(id|unnamed)[\W_]|^row)|(?i:id$)"
)
_MAX_DECIMALS = 6


def infer_column(
    cells: pl.Series, style: Style, *, forced: str | None, scale: bool, notify: Notify
) -> Column | None:
    """The column's encoding, or None with a notice if it cannot help a model."""

    def leave_out(reason: str, flag: str = "") -> Column | None:
        remedy = f" Use {flag} to keep it." if flag else ""
        notify(f"Left out column {cells.name!r}: {reason}.{remedy}")
        return None

    n_filled = int((~is_gap(cells)).sum())
    if not n_filled:
        return leave_out("it is empty")
    # A leading zero marks a code, such as a postcode, and not a quantity.
    is_code = (
        not forced and cells.dtype == pl.String and as_text(cells).str.contains(r"^0\d{2,}$").any()
    )
    if (
        forced != "category"
        and not is_code
        and cells.dtype not in (pl.Boolean, pl.Categorical, pl.Enum)
    ):
        for kind in (Date,) if cells.dtype in (pl.Date, pl.Datetime) else (Number, Date):
            values = kind.parse(cells, style).drop_nulls()
            share, varied = len(values) / n_filled, values.n_unique() > _FEW_LEVELS
            one_stray = n_filled - len(values) == 1 and len(values) > 2
            if (
                share >= _NEARLY_ALL
                or one_stray
                or (share > _MOST and varied)
                or (forced and share)
            ):
                if not forced and kind is Number and _is_identifier(cells.name, values.to_numpy()):
                    return leave_out("it looks like an ID", "--numeric")
                return _scaled(kind, cells.name, values.to_numpy(), scale)
        if forced:
            raise ValueError(f"--numeric names {cells.name!r}, which holds no numbers.")

    spellings = count_spellings(cells)
    n_levels = len({key_of(text) for text in spellings})
    if forced:
        limits.require_within(
            n_levels, limits.MAX_CATEGORIES, f"Categories in {cells.name!r}", "Drop it."
        )
    elif n_levels > max(n_filled / 2, _FEW_LEVELS) or (n_levels >= n_filled > 4):
        wordy = as_text(cells).str.count_matches(" ").to_numpy().astype(float)
        return leave_out(
            f"it looks like {'free text' if np.nanmean(wordy) >= 2 else 'an ID'}", "--categorical"
        )
    elif n_levels > _AUTO_LEVELS:
        notify(
            f"Column {cells.name!r} has {n_levels:,} values; the {_AUTO_LEVELS} commonest "
            "are used. Use --categorical for all."
        )
    if (
        not forced
        and n_levels > 2 * _FEW_LEVELS
        and as_text(cells).str.contains(r"\d").sum() > _NEARLY_ALL * n_filled
    ):
        notify(
            f"Column {cells.name!r} is read as {n_levels:,} categories, such as "
            f"{min(spellings, key=lambda text: -len(text))!r}. "
            "If these are quantities, write them as plain numbers; else --categorical confirms it."
        )
    vocabulary = Vocabulary.of(spellings, keep_missing=True, most=None if forced else _AUTO_LEVELS)
    report_merges(cells.name, vocabulary, list(spellings), notify)
    return Category(cells.name, vocabulary.levels)


def report_merges(name: str, vocabulary: Vocabulary, spellings: list[str], notify: Notify) -> None:
    """Say which spellings were taken for another, and which nearly were."""
    levels, keys = set(vocabulary.levels), set(map(key_of, vocabulary.levels)) - {""}
    merged = sorted(
        t for t in spellings if t not in levels and key_of(t) and vocabulary.code(t) >= 0
    )
    if merged:
        first = vocabulary.levels[vocabulary.code(merged[0])]
        notify(
            f"In column {name!r}, {quote_some(merged)} count as other spellings, as of {first!r}."
        )
    # "Jr." and "Jr" may be one value or two, so they stay apart.
    if dotted := [t for t in vocabulary.levels if t.endswith(".") and key_of(t[:-1]) in keys]:
        notify(
            f"In column {name!r}, {quote_some(dotted)} and the same without the final dot "
            "count as different values."
        )


def _is_identifier(name: str, values: Array) -> bool:
    """Distinct whole numbers that count the rows, or that are named as an ID."""
    if (
        len(values) < 5
        or (values != np.rint(values)).any()
        or len(np.unique(values)) < 0.95 * len(values)
    ):
        return False
    counts_rows = (
        len(values) >= 20 and (np.diff(values) > 0).all() and np.ptp(values) < 1.2 * len(values)
    )
    return bool(counts_rows or _ID_NAME.search(name))


def _scaled(kind: type[Number], name: str, values: Array, scale: bool) -> Number:
    mean, spread = float(values.mean()), float(values.std())
    if not np.isfinite(spread):
        raise ValueError(f"Column {name!r} has values too large to scale. Drop it.")
    exact = (
        d
        for d in range(_MAX_DECIMALS + 1)
        if np.allclose(np.round(values, d), values, rtol=2e-7 * bool(d), atol=0)
    )
    decimals = next(exact, None)
    # A 0/1 column is left as a category's features are: standardising would blow up a rare one.
    if not scale or np.isin(values, (0, 1)).all():
        return kind(name, 0.0, 1.0, mean, decimals)
    return kind(name, mean, spread if spread > 1e-12 * abs(mean) else 1.0, mean, decimals)
