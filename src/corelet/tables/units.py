"""Amounts with their units, such as ``23.4 kmpl``, ``Rs. 1,200`` and ``2h 50m``."""

from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

import polars as pl

from corelet.tables.series import as_text
from corelet.tables.vocabulary import NARROW

_CODES = (
    "usd|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub|try|krw"
)
_CURRENCY = (
    rf"(?i:{_CODES}|aed|sar|idr|ngn|kes|php|thb|rs|rp|rm|ksh|kr|fr|zł|kč)\.?|[A-Z]{{0,2}}\p{{Sc}}"
)
_AMOUNT = r"\d(?:[\d.,]|[ \u00a0\u202f'’]\d{3})*|[.,]\d+"
_UNIT = r"[\p{L}\p{Sc}°℃℉′″'\"][\p{L}\p{M}\p{Sc}°²³/.· ]*(?:\^?[23]$)?"
_TERM = rf"(?<amount>{_AMOUNT})\s*(?<unit>{_UNIT})?"
# A sign; a currency, or the opening of an ISO duration; and up to four amounts with their units.
_CELL = (
    rf"^(?<sign>[-−+]?)\s*(?:(?<money>{_CURRENCY})\s*(?<late>[-−]?)|PT?)?"
    rf"(?<terms>(?:(?:{_AMOUNT})\s*(?:{_UNIT})?,?\s*){{1,4}})$"
)

# Words that Pint lacks, or takes for something else where they stand together.
_SECONDS = {
    1: "s sec secs sek seg second seconds sekunden 秒 с сек",
    60: "m mn min mins minute minutes minuten minutos 分 分钟 мин",
    3600: "h hr hrs hour hours std stunde stunden hora horas heure heures 小时 時間 ч",
    86_400: "d dt day days tag tage día días jour jours j 天 日 дн",
    604_800: "w wk wks week weeks woche wochen 周",
    2_629_800: "mo mos month months monat monate mes meses mois 个月",
    31_557_600: "y yr yrs year years jahr jahre año años an ans 年",
}
_MULTIPLES = {
    1e3: "k thousand tsd 千",
    1e4: "万 萬",
    1e5: "lakh lakhs lac lacs",
    1e6: "m mn mm mio million millions",
    1e7: "cr crore crores",
    1e8: "亿 億",
    1e9: "b bn mrd billion billions",
}
LENGTHS = {"", "m", "mm"}
_PINT_NAMES = {
    "'": "ft",
    "′": "ft",
    '"': "inch",
    "″": "inch",
    "sqft": "ft²",
    "sq ft": "ft²",
    "sqm": "m²",
}
_PINT_NAMES |= {"m2": "m²", "m3": "m³", "kgs": "kg", "gm": "g", "kph": "km/h", "kmh": "km/h"}
_PINT_NAMES |= {
    "kb": "kB",
    "mb": "MB",
    "gb": "GB",
    "tb": "TB",
    "c": "°C",
    "f": "°F",
    "℃": "°C",
    "℉": "°F",
}

# An amount in some unit is worth ``factor * amount + shift`` of the column's own.
Conversion = tuple[str, float, float]


def terms_of(cells: pl.Series) -> pl.DataFrame:
    """For each amount in the cells: its "row", "sign", "money", "amount" as text, and "unit"."""
    parts = as_text(cells).str.replace_many(NARROW).str.extract_groups(_CELL).struct.unnest()
    is_negative = (pl.col("sign") + pl.col("late").fill_null("")).str.contains("[-−]")
    found = (
        parts.with_row_index("row")
        .filter(pl.col("terms").is_not_null())
        .select(
            "row",
            sign=1 - 2 * is_negative.cast(pl.Int8),
            money=pl.col("money").fill_null("").str.strip_chars_end("."),
            term=pl.col("terms").str.extract_all(_TERM),
        )
    )
    terms = (
        found.explode("term").with_columns(pl.col("term").str.extract_groups(_TERM)).unnest("term")
    )
    unit = pl.col("unit").fill_null("").str.strip_chars(" .").str.replace(r"\s+(and|und|et|y)$", "")
    return terms.with_columns(pl.col("amount").str.strip_chars_end(".,"), unit=unit)


def without_units(cells: pl.Series) -> pl.Series:
    """Each cell that is one amount as that amount alone, and any other as it is."""
    lone = rf"^(?:(?:{_CURRENCY})\s*)?([-−+]?(?:{_AMOUNT}))\s*(?:{_UNIT})?$"
    return as_text(cells).str.replace(lone, "${1}")


@cache
def _registry() -> Any:
    import pint  # It takes half a second, and only a column of mixed units needs it.

    return pint.UnitRegistry()


def _measure(unit: str) -> Any:
    for spelling in (_PINT_NAMES.get(unit.lower(), unit), unit.lower()):
        with suppress(Exception):  # Its parser fails in many ways on what is no unit.
            return _registry().Unit(spelling) if spelling else None
    return None


def conversions(counts: Counter[str], is_money: bool) -> tuple[Conversion, ...]:
    """The commonest unit, and then those others that can be turned into it."""
    units = sorted(counts, key=lambda unit: (-counts[unit], unit))
    if len(units) == 1:
        return ((units[0], 1.0, 0.0),)
    for table, bare in ((_SECONDS, {}), (_MULTIPLES, {"": 1.0})):
        sizes = bare | {
            word: float(size) for size, words in table.items() for word in words.split()
        }
        own = {unit: sizes[unit.lower()] for unit in units if unit.lower() in sizes}
        is_covered = all(unit in own for unit in units if unit)
        # Beside bare numbers, "m" and "mm" may as well be lengths.
        if is_covered and len(set(own.values())) > 1 and (is_money or not set(units) <= LENGTHS):
            if table is _MULTIPLES:
                return tuple((unit, size, 0.0) for unit, size in ({"": 1.0} | own).items())
            return tuple((unit, size / next(iter(own.values())), 0.0) for unit, size in own.items())
    main, *others = sorted(units, key=lambda unit: not unit)
    found, measure = [(main, 1.0, 0.0)], _measure(main) if any(others) else None
    for unit in others:
        other = _measure(unit) if measure is not None else None
        if other is not None and other.is_compatible_with(measure):
            zero, one = (float(_registry().Quantity(x, other).m_as(measure)) for x in (0, 1))
            found.append((unit, one - zero, zero))
        elif unit.casefold().rstrip("s") == main.casefold().rstrip("s") or (
            not unit and not any(others)
        ):
            found.append((unit, 1.0, 0.0))
    return tuple(found)
