"""Decide from a sample of one column's cells what kind of column it is.

A column is categorical if the user or its type says so, or if it holds ranges or zero-padded codes.
Otherwise each numeric kind is tried in turn, and the first that parses most of the cells is taken
and scaled. What no numeric kind reads becomes tags, free text or a category. Empty columns and IDs
are left out. The user is told of each decision that could be wrong.
"""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from corelet import limits
from corelet._types import Array, Notify
from corelet.data.policy import AUTO_LEVELS, FEW_LEVELS, MOST, NEARLY_ALL
from corelet.data.tables import identifiers
from corelet.data.tables.cells import is_gap
from corelet.data.tables.columns import Category, Hexadecimal, Number, Text
from corelet.data.tables.dialect import Style
from corelet.data.tables.hints import Hints
from corelet.data.tables.kinds import NUMBERS, Column
from corelet.data.tables.numbers import without_bounds
from corelet.data.tables.quantities import Quantity
from corelet.data.tables.scaling import MeanAndDeviation, robust_spread
from corelet.data.tables.series import as_text, count_spellings
from corelet.data.tables.tags import Tags
from corelet.data.tables.text import inverse_document_frequencies
from corelet.data.tables.units import UnclearUnitsError
from corelet.data.tables.vocabulary import (
    LITERAL_MARKS,
    Vocabulary,
    distinct_cases,
    key_of,
    quote_some,
)

# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no spaces between their words.
_UNSPACED_CHARACTER = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
)
# Values that need more decimals than this count as not rounded.
_MAX_DECIMALS = 6


def infer_column(cells: pl.Series, style: Style, hints: Hints, notify: Notify) -> Column | None:
    """The fitted column that reads these cells, or None if they are to be left out."""
    name = cells.name
    forced_kind = hints.kinds.get(name)
    is_forced = bool(forced_kind)
    n_filled = len(cells) - int(is_gap(cells).sum())
    if not n_filled:
        notify(_left_out_notice(name, "it is empty"))
        return None
    if forced_kind == "category" or (not is_forced and _is_categorical(cells, n_filled, notify)):
        return _as_category(cells, n_filled, is_forced, hints.rich, notify)

    try:
        column, values = _as_number(cells, n_filled, style, is_forced)
    except UnclearUnitsError as error:
        if is_forced:
            raise ValueError(f"`numeric` names {name!r}, which has {error}.") from None
        notify(f"Column {name!r} has {error}, so it is a category. Write them in one unit.")
        return _amounts_as_category(cells, hints.rich)
    if column is None and is_forced:
        raise ValueError(f"`numeric` names {name!r}, which holds no numbers.")

    # With letters in its cells, a column that is named as an ID holds codes.
    has_letters = isinstance(column, Quantity | Hexadecimal)
    holds_codes = has_letters and not is_forced and identifiers.is_named_as_id_or_code(name)
    if column is None or holds_codes:
        return _as_category(cells, n_filled, False, hints.rich, notify)

    if isinstance(column, Quantity):
        for notice in column.notices(cells):
            notify(notice)
    if type(column) is Number and not is_forced:
        if identifiers.is_identifier(name, values, hints, notify):
            notify(_left_out_notice(name, "it looks like an ID", "numeric"))
            return None
        if identifiers.may_be_codes(name, values):
            notify(
                f"Column {name!r} may hold codes, and is read as a quantity. For codes, "
                "use `categorical`."
            )
    return _fit_scaling(column, values, hints.scale, notify)


def _left_out_notice(name: str, reason: str, setting: str = "") -> str:
    remedy = f" Use `{setting}` to keep it." if setting else ""
    return f"Left out column {name!r}: {reason}.{remedy}"


def _is_categorical(cells: pl.Series, n_filled: int, notify: Notify) -> bool:
    """Whether the cells are categories even if they parse as numbers."""
    return (
        cells.dtype in (pl.Boolean, pl.Categorical, pl.Enum)
        or _are_ranges(cells)
        or identifiers.are_padded_codes(cells, n_filled, notify)
    )


def _are_ranges(cells: pl.Series) -> bool:
    """Whether these are a few answers such as "<5", "5" and ">5", which as numbers would merge."""
    if cells.dtype != pl.String:
        return False
    bare = without_bounds(cells)
    if bare is cells:
        return False
    return cells.n_unique() <= FEW_LEVELS and (bare != as_text(cells)).any()


def _as_number(
    cells: pl.Series, n_filled: int, style: Style, is_forced: bool
) -> tuple[Number | None, Array]:
    """The first numeric kind that reads most of the cells, and the values that it parsed."""
    # Every kind needs a digit, and trying them all takes most of the time of a small fit.
    if cells.dtype == pl.String and not cells.str.contains(r"\p{N}").any():
        return None, np.empty(0)
    for kind in NUMBERS:
        column = kind.propose(cells)
        if column is None:
            continue
        values = column.parse(cells, style).to_numpy()
        values = values[~np.isnan(values)]
        if _parsed_enough(values, n_filled) or (is_forced and len(values)):
            return column, values
    return None, np.empty(0)


def _parsed_enough(values: Array, n_filled: int) -> bool:
    """Whether the cells that did not parse are few enough to be mistakes."""
    share = len(values) / n_filled
    only_one_failed = len(values) == n_filled - 1 and len(values) > 2
    if share >= NEARLY_ALL or only_one_failed:
        return True
    return share > MOST and len(np.unique(values)) > FEW_LEVELS


def _fit_scaling(column: Number, values: Array, scale: bool, notify: Notify) -> Number:
    """The column with its imputed value and decimals, and standardised if ``scale`` is set."""
    with np.errstate(over="ignore", invalid="ignore"):
        statistics = MeanAndDeviation(float(values.mean()), float(values.std()))
        if scale:
            extreme = values[np.abs(values - statistics.mean).argmax()]
            statistics = robust_spread(column.name, values, statistics, extreme, notify)
    mean, deviation = statistics
    if not np.isfinite(deviation):
        raise ValueError(f"Column {column.name!r} has values too large to scale. Drop it.")
    column = replace(column, fill=mean, decimals=_count_decimals(values))
    # A 0/1 column is left like a one-hot feature: standardising would blow up a rare one.
    if not scale or ((values == 0) | (values == 1)).all():
        return column
    varies = deviation > 1e-12 * abs(mean)
    return replace(column, offset=mean, scale=deviation if varies else 1.0)


def _count_decimals(values: Array) -> int | None:
    """The fewest decimals that write every value, or None if that takes too many."""
    for decimals in range(_MAX_DECIMALS + 1):
        tolerance = 2e-7 if decimals else 0  # A fraction may have been stored as float32.
        if (np.abs(values.round(decimals) - values) <= tolerance * np.abs(values)).all():
            return decimals
    return None


def _amounts_as_category(cells: pl.Series, rich: bool) -> Category:
    """Amounts in unclear units as levels. Case is kept, since it may tell units apart."""
    spellings = count_spellings(cells)
    vocabulary = Vocabulary.of(
        spellings,
        keep_missing=True,
        most=limits.MAX_CATEGORIES if rich else AUTO_LEVELS,
        apart=distinct_cases(spellings, True),
    )
    return Category(cells.name, vocabulary.levels)


def _as_category(
    cells: pl.Series, n_filled: int, is_forced: bool, rich: bool, notify: Notify
) -> Column | None:
    """A category; or unless that is forced, perhaps tags, free text, or None for an ID."""
    name = cells.name
    spellings = count_spellings(cells)
    n_levels = len({key_of(text) for text in spellings})
    max_levels = limits.MAX_CATEGORIES if is_forced or rich else AUTO_LEVELS
    is_declared = cells.dtype in (pl.Categorical, pl.Enum)

    if is_forced:
        limits.require_within(
            n_levels, limits.MAX_CATEGORIES, f"Categories in {name!r}", "Drop it."
        )
    else:
        if rich and (tags := Tags.propose(name, spellings)):
            return tags
        is_wordy = np.mean([_count_word_breaks(text) for text in spellings]) >= 2
        if rich and is_wordy and n_levels > min(n_filled / 2, AUTO_LEVELS):
            return Text(name, inverse_document_frequencies(as_text(cells)), is_folded=True)
        are_all_distinct = n_levels >= n_filled and n_filled > 4
        if n_levels > max(n_filled / 2, FEW_LEVELS) or are_all_distinct:
            are_digits = all(text.isdecimal() for text in spellings if key_of(text))
            reason = "it looks like free text" if is_wordy else "it looks like an ID"
            notify(_left_out_notice(name, reason, "numeric" if are_digits else "categorical"))
            return None
        if n_levels > max_levels:
            notify(
                f"Column {name!r} has {n_levels:,} values; the {max_levels:,} commonest "
                "are used. Use `categorical` for all."
            )
        has_many_levels = n_levels > 2 * FEW_LEVELS
        if not is_declared and has_many_levels and _may_be_quantities(spellings, n_filled):
            notify(
                f"Column {name!r} is read as {n_levels:,} categories, such as "
                f"{max(spellings, key=len)!r}. If these are quantities, write them as plain "
                "numbers; else `categorical` confirms it."
            )

    kept_apart = distinct_cases(spellings, is_declared)
    if cells.null_count():
        kept_apart |= LITERAL_MARKS
    vocabulary = Vocabulary.of(spellings, keep_missing=True, most=max_levels, apart=kept_apart)
    report_merges(name, vocabulary, list(spellings), notify)
    return Category(name, vocabulary.levels)


def _count_word_breaks(text: str) -> float:
    """The spaces in a text. In a script without spaces, three characters count as a word."""
    return text.count(" ") + len(_UNSPACED_CHARACTER.findall(text)) / 3


def _may_be_quantities(spellings: Counter[str], n_filled: int) -> bool:
    """Whether nearly all cells have a word that starts with a digit."""
    counts = (count for text, count in spellings.items() if re.search(r"^\W*\d|\s\d", text))
    return sum(counts) > NEARLY_ALL * n_filled


def report_merges(name: str, vocabulary: Vocabulary, spellings: list[str], notify: Notify) -> None:
    """Tell the user which spellings were merged into another, and which nearly were."""
    levels = set(vocabulary.levels)
    merged = sorted(
        text
        for text in spellings
        if text not in levels and key_of(text) and vocabulary.code(text) >= 0
    )
    if merged:
        example = vocabulary.levels[vocabulary.code(merged[0])]
        notify(
            f"In column {name!r}, {quote_some(merged)} count as other spellings, as of {example!r}."
        )
    # "Jr." and "Jr" may be one value or two, so they stay apart.
    keys = set(map(key_of, levels)) - {""}
    dotted = [
        level for level in vocabulary.levels if level.endswith(".") and key_of(level[:-1]) in keys
    ]
    if dotted:
        notify(
            f"In column {name!r}, {quote_some(dotted)} and the same without the final dot "
            "count as different values."
        )
