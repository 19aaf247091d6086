"""Fit an encoding: decide from a sample of its cells what kind of column each is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from corelet import limits, policy
from corelet._types import Array, Notify
from corelet.rows.block import uniform
from corelet.tables.cells import as_text, count_spellings, is_gap
from corelet.tables.columns import Category, Column, Date, Dialect, Number, Style
from corelet.tables.dates import date_formats
from corelet.tables.encoding import TableEncoding
from corelet.tables.styles import JUDGED_ROWS, settle
from corelet.tables.vocabulary import Vocabulary, key_of, quote_some, resolve_column

# Columns are judged on a uniform sample of about this many cells, and at least this many rows.
_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 3_000_000, 2000
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)$|^(id|unnamed)[\W_]|^row)|(?i:id$)"
)
_MAX_DECIMALS = 6


class TableSample:
    """A uniform sample of a table's rows, the same however the table is cut."""

    def __init__(self, n_columns: int) -> None:
        self._most = max(_SAMPLE_CELLS // max(n_columns, 1), _LEAST_SAMPLE_ROWS)
        self._frames: list[pl.DataFrame] = []
        self._draws, self._bar = np.empty(0), 1.0

    def add(self, frame: pl.DataFrame, positions: Array) -> None:
        """Offer the rows at these positions of the table."""
        draws = uniform(positions, 0)
        self._frames.append(frame.filter(draws < self._bar))
        self._draws = np.concatenate([self._draws, draws[draws < self._bar]])
        if len(self._draws) > 1.5 * self._most:
            self.frame()

    def frame(self) -> pl.DataFrame:
        """The sample, in the table's order."""
        if len(self._draws) > self._most:
            self._bar = np.partition(self._draws, self._most)[self._most]
        kept = self._draws < self._bar
        self._frames = [pl.concat(self._frames, how="diagonal_relaxed").filter(kept)]
        self._draws = self._draws[kept]
        return self._frames[0]


@dataclass(frozen=True)
class Hints:
    """What is known of a table beforehand. ``kinds`` forces "number" or "category" by name."""

    kinds: dict[str, str] = field(default_factory=dict)
    scale: bool = True
    given: Style = field(default_factory=Style)
    presumed: Style = field(default_factory=lambda: Style("."))


def forced_kinds(
    names: list[str], numeric: Sequence[str], categorical: Sequence[str]
) -> dict[str, str]:
    """``Hints.kinds``, from columns given by name or position."""
    kinds = {resolve_column(name, names, "numeric"): "number" for name in numeric}
    return kinds | {resolve_column(name, names, "categorical"): "category" for name in categorical}


def fit_encoding(sample: pl.DataFrame, hints: Hints, notify: Notify) -> TableEncoding:
    """The encoding of every column that can help a model."""
    spread_out = sample[:: -(-sample.height // JUDGED_ROWS) or 1]
    dialect = replace(settle(spread_out, hints.given, Dialect(hints.presumed)), given=Style())
    inferred = (_infer(cells, dialect.of(cells.name), hints, notify) for cells in sample)
    columns = tuple(column for column in inferred if column is not None)
    if not columns:
        raise ValueError(
            "No column is left to learn from. Free text must be turned into numbers first."
        )
    if hints.scale and (peak := _pixel_peak(sample, columns)):
        columns = tuple(
            replace(c, offset=0.0, scale=peak) for c in columns if isinstance(c, Number)
        )
    encoding = TableEncoding(columns, dialect)
    limits.require_within(encoding.n_features, limits.MAX_FEATURES, "Encoded features")
    return encoding


def _left_out(name: str, reason: str, setting: str = "") -> str:
    remedy = f" Use `{setting}` to keep it." if setting else ""
    return f"Left out column {name!r}: {reason}.{remedy}"


def _infer(cells: pl.Series, style: Style, hints: Hints, notify: Notify) -> Column | None:
    name, forced = cells.name, hints.kinds.get(cells.name)
    n_filled = int((~is_gap(cells)).sum())
    if not n_filled:
        notify(_left_out(name, "it is empty"))
        return None
    # A leading zero marks a code, such as a postcode, and not a quantity.
    is_code = (
        not forced and cells.dtype == pl.String and as_text(cells).str.contains(r"^0\d{2,}$").any()
    )
    if forced == "category" or is_code or cells.dtype in (pl.Boolean, pl.Categorical, pl.Enum):
        return _as_category(cells, n_filled, bool(forced), notify)
    for kind in (Date,) if cells.dtype in (pl.Date, pl.Datetime) else (Number, Date):
        column = kind(name)
        if kind is Date:
            column = Date(name, formats=date_formats(cells, bool(style.day_first)))
        values = column.parse(cells, style).drop_nulls().to_numpy()
        if _are_most(values, n_filled) or (forced and len(values)):
            if not forced and kind is Number and _is_identifier(name, values):
                notify(_left_out(name, "it looks like an ID", "numeric"))
                return None
            return _scaled(column, values, hints.scale)
    if forced:
        raise ValueError(f"`numeric` names {name!r}, which holds no numbers.")
    return _as_category(cells, n_filled, False, notify)


def _are_most(values: Array, n_filled: int) -> bool:
    """Whether the cells that did not parse are few enough to be strays."""
    share, one_stray = len(values) / n_filled, len(values) == n_filled - 1 > 2
    if share >= policy.NEARLY_ALL or one_stray:
        return True
    return share > policy.MOST and len(np.unique(values)) > policy.FEW_LEVELS


def _as_category(cells: pl.Series, n_filled: int, forced: bool, notify: Notify) -> Column | None:
    name, spellings = cells.name, count_spellings(cells)
    n_levels = len({key_of(text) for text in spellings})
    if forced:
        limits.require_within(
            n_levels, limits.MAX_CATEGORIES, f"Categories in {name!r}", "Drop it."
        )
    elif n_levels > max(n_filled / 2, policy.FEW_LEVELS) or n_levels >= n_filled > 4:
        wordy = np.mean([text.count(" ") for text in spellings]) >= 2
        notify(_left_out(name, f"it looks like {'free text' if wordy else 'an ID'}", "categorical"))
        return None
    else:
        if n_levels > policy.AUTO_LEVELS:
            notify(
                f"Column {name!r} has {n_levels:,} values; the {policy.AUTO_LEVELS} commonest "
                "are used. Use `categorical` for all."
            )
        n_with_digits = as_text(cells).str.contains(r"\d").sum()
        if n_levels > 2 * policy.FEW_LEVELS and n_with_digits > policy.NEARLY_ALL * n_filled:
            notify(
                f"Column {name!r} is read as {n_levels:,} categories, such as "
                f"{max(spellings, key=len)!r}. If these are quantities, write them as plain "
                "numbers; else `categorical` confirms it."
            )
    vocabulary = Vocabulary.of(
        spellings, keep_missing=True, most=None if forced else policy.AUTO_LEVELS
    )
    report_merges(name, vocabulary, list(spellings), notify)
    return Category(name, vocabulary.levels)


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


def _scaled(column: Number, values: Array, scale: bool) -> Number:
    mean, spread = float(values.mean()), float(values.std())
    if not np.isfinite(spread):
        raise ValueError(f"Column {column.name!r} has values too large to scale. Drop it.")
    exact = (
        d
        for d in range(_MAX_DECIMALS + 1)
        if np.allclose(np.round(values, d), values, rtol=2e-7 * bool(d), atol=0)
    )
    column = replace(column, fill=mean, decimals=next(exact, None))
    # A 0/1 column is left as a category's features are: standardising would blow up a rare one.
    if not scale or np.isin(values, (0, 1)).all():
        return column
    return replace(column, offset=mean, scale=spread if spread > 1e-12 * abs(mean) else 1.0)


def _pixel_peak(sample: pl.DataFrame, columns: tuple[Column, ...]) -> float | None:
    """The largest value of a table that is a picture in each row: many columns, all of bytes."""
    whole = [c.name for c in columns if type(c) is Number and c.decimals == 0]
    if len(whole) < max(len(columns), policy.LEAST_PIXELS):
        return None
    values = sample[whole].cast(pl.Float32, strict=False).to_numpy()
    return float(values.max()) if values.min() >= 0 and values.max() <= 255 else None
