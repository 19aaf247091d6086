"""Cells as people write them: missing marks, numbers and dates."""

from dataclasses import dataclass

import polars as pl

MISSING = ["", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "\\n"]
# These are ordinary categories, but among numbers or dates they only mark a gap.
_GAPS = [*MISSING, "-", "--", "–", "—", ".", "none", "missing", "unknown"]
TRUE, FALSE = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
# East Asian keyboards type these full-width twins of the ASCII characters.
NARROW = {chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~") + 1)}

_ORNAMENTS = "-−%$€£¥ \u00a0\u202f"
_ONLY_COMMA = r"^\d*,(\d{1,2}|\d{4,})(e|$)|^(0|\d{4,}),\d|\.\d{3},\d|\.\d{3}\.\d{3}$"
_ONLY_POINT = r"^\d*\.(\d{1,2}|\d{4,})(e|$)|^(0|\d{4,})\.\d|,\d{3}\.\d|,\d{2,3},\d{3}$"
_ZONE = r"(z|utc|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"(?:[ t]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*{_ZONE}?)?$"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"((?:{'|'.join(_MONTHS)})[a-z]*|\d{{1,2}})"
_SECONDS_A_DAY = 86_400


class AmbiguousError(ValueError):
    """The cells can be read in two ways, and a flag must say which."""


@dataclass(frozen=True)
class Style:
    """How a file writes numbers and dates; ``None`` where nothing shows it."""

    decimal: str | None = None
    day_first: bool | None = None

    def otherwise(self, fallback: "Style") -> "Style":
        """This style, with its gaps filled from another."""
        day_first = fallback.day_first if self.day_first is None else self.day_first
        return Style(self.decimal or fallback.decimal, day_first)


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
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return cells.to_physical().cast(pl.Float64).fill_nan(None).is_null()
    return as_text(cells).str.to_lowercase().is_in(_GAPS).fill_null(True)


def _bare_digits(text: pl.Series) -> pl.Series:
    """Numbers without their sign, currency, percent sign or spacing."""
    text = text.str.to_lowercase().str.replace_all(r"(\d)[\s'’](\d{3})", "${1}${2}")
    text = text.str.replace_all(r"(\d)[\s'’](\d{3})", "${1}${2}")
    return text.str.strip_chars_start(f"+({_ORNAMENTS}").str.strip_chars_end(f"){_ORNAMENTS}")


def number_style(cells: pl.Series) -> str | None:
    """The decimal mark that the cells prove, if they prove one."""
    if cells.dtype != pl.String:
        return None
    digits = _bare_digits(as_text(cells))
    digits = digits.filter(
        digits.str.contains(r"^[\d.,]+(e[+-]?\d+)?$") & ~digits.str.contains(r"^\d+\.\d{1,2}\.\d+$")
    )
    comma, point = (int(digits.str.contains(only).sum()) for only in (_ONLY_COMMA, _ONLY_POINT))
    return None if comma == point else "," if comma > point else "."


def parse_numbers(cells: pl.Series, style: Style) -> pl.Series:
    """Floats, null where a cell is no finite number."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return _finite(cells.cast(pl.Float64))
    text = as_text(cells)
    plain = text.cast(pl.Float64, strict=False)
    if style.decimal == "." and plain.null_count() == text.null_count():
        return _finite(plain)
    text = text.str.replace_many(NARROW)
    digits = _bare_digits(text)
    decimal = number_style(text) or style.decimal
    if decimal is None:
        unclear = text.filter(digits.str.contains(r"^\d{1,3}[.,]\d{3}$"))
        if len(unclear) and digits.str.contains(r"^[\d.,]+$").sum() > (~is_gap(text)).sum() / 2:
            raise AmbiguousError(
                f"Column {cells.name!r} has {unclear[0]!r}, where the mark may be decimal or for "
                "thousands. Say which is the decimal mark: --decimal . or --decimal ,"
            )
    group = r"\." if decimal == "," else ","
    grouped = digits.str.contains(rf"^[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}([.,]\d*)?$")
    digits = digits.zip_with(~grouped.fill_null(False), digits.str.replace_all(group, ""))
    if decimal == ",":
        digits = digits.str.replace(",", ".", literal=True)
    negative = text.str.contains(r"^[^\d.,]*[-−(]|[-−]$").cast(pl.Float64)
    percent = text.str.contains("%", literal=True).cast(pl.Float64)
    return _finite(digits.cast(pl.Float64, strict=False) * (1 - 2 * negative) / (1 + 99 * percent))


def _finite(numbers: pl.Series) -> pl.Series:
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _date_parts(text: pl.Series) -> pl.DataFrame:
    """Three date fields and five of the time, as written."""
    text = text.str.to_lowercase().str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+", "")
    text = text.str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
    text = text.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", "${1}-${2}-${3}")
    pattern = rf"^(\d{{1,4}}|[a-z]{{3,9}})[-/., ]+{_MONTH}[-/., ]+(\d{{1,4}}),?{_TIME}"
    parts = text.str.extract_groups(pattern).struct.unnest()
    parts.columns = ["a", "b", "c", "hour", "minute", "second", "half", "zone"]
    return parts


def _whole(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int32, strict=False)


def _month(name: str) -> pl.Expr:
    named = (
        pl.col(name)
        .str.slice(0, 3)
        .replace_strict(_MONTHS, range(1, 13), default=None, return_dtype=pl.Int32)
    )
    return pl.coalesce(_whole(name), named)


_YEAR_FIRST = pl.col("a").str.contains(r"^\d{4}$")
_NEEDS_ORDER = ~_YEAR_FIRST & _whole("a").is_not_null() & _whole("b").is_not_null()


def _proved_order(parts: pl.DataFrame) -> bool | None:
    day_first, month_first = (
        parts.filter(_NEEDS_ORDER)
        .select(a=_whole("a").is_between(13, 31).sum(), b=_whole("b").is_between(13, 31).sum())
        .row(0)
    )
    return None if day_first == month_first else bool(day_first > month_first)


def date_style(cells: pl.Series) -> bool | None:
    """Whether the cells prove that the day comes first, or prove that it does not."""
    return _proved_order(_date_parts(as_text(cells))) if cells.dtype == pl.String else None


def parse_dates(cells: pl.Series, style: Style) -> pl.Series:
    """Days since 1970 in UTC, null where a cell is no date."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("ms").cast(pl.Float64) / (1000 * _SECONDS_A_DAY)
    text = as_text(cells)
    parts = _date_parts(text)
    day_first = Style(day_first=_proved_order(parts)).otherwise(style).day_first
    unclear = text.filter(parts.select(_NEEDS_ORDER & (_whole("a") != _whole("b"))).to_series())
    if day_first is None and len(unclear) and parts["a"].count() > (~is_gap(text)).sum() / 2:
        raise AmbiguousError(
            f"Column {cells.name!r} has {unclear[0]!r}, where the day or the month may come first. "
            "Say which: --date-order dmy or --date-order mdy"
        )
    month_leads = _whole("a").is_null() | (_NEEDS_ORDER & (not day_first))
    year = pl.when(_YEAR_FIRST).then(_whole("a")).otherwise(_whole("c"))
    year = year + pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)
    month = pl.when(month_leads).then(_month("a")).otherwise(_month("b"))
    day = (
        pl.when(_YEAR_FIRST)
        .then(_whole("c"))
        .when(month_leads)
        .then(_whole("b"))
        .otherwise(_whole("a"))
    )
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    hour = (
        pl.when(pl.col("half").is_null())
        .then(_whole("hour"))
        .otherwise(_whole("hour") % 12 + 12 * (pl.col("half") == "pm"))
    )
    zone = (
        pl.col("zone")
        .str.replace(":", "")
        .str.pad_end(5, "0")
        .cast(pl.Int32, strict=False)
        .fill_null(0)
    )
    minutes = (
        60 * hour + _whole("minute") - zone.sign() * (zone.abs() // 100 * 60 + zone.abs() % 100)
    )
    seconds = (60 * minutes + pl.col("second").cast(pl.Float64).fill_null(0)).fill_null(0)
    days = parts.select(date.cast(pl.Int32) + seconds / _SECONDS_A_DAY).to_series()
    return days.alias(cells.name)


def detect_style(frame: pl.DataFrame) -> Style:
    """What a table's first rows prove, taken over all its columns."""
    text = [column for column in frame.head(1000).iter_columns() if column.dtype == pl.String][:300]
    marks = {number_style(column) for column in text} - {None}
    orders = {date_style(column) for column in text} - {None}
    return Style(
        marks.pop() if len(marks) == 1 else None, orders.pop() if len(orders) == 1 else None
    )
