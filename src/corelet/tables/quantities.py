"""A column of amounts with units or currencies."""

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from corelet import policy
from corelet.model.schema import Fields
from corelet.tables.columns import Number, Series
from corelet.tables.dialect import Style
from corelet.tables.vocabulary import quote_some

# A column whose amounts have more units that do not convert is one of codes, as seats are.
_MOST_UNITS = 3


@dataclass(frozen=True)
class Quantity(Number):
    """A number of the first of its ``units``, each with its factor and shift; or of ``money``."""

    units: tuple[tuple[str, float, float], ...] = (("", 1.0, 0.0),)
    money: str = ""

    kind: ClassVar[str] = "quantity"

    @classmethod
    def propose(cls, cells: Series) -> Number | None:
        """If most cells are amounts of many values, and a plain number would not do."""
        from corelet.tables.numbers import parse_numbers
        from corelet.tables.units import conversions, terms_of

        if str(cells.dtype) != "String" or cells.n_unique() <= policy.FEW_LEVELS:
            return None
        if not cells.str.contains(r"[\p{L}\p{Sc}°℃℉′″'\"]").any():
            return None
        terms = terms_of(cells)
        if terms["row"].n_unique() <= policy.MOST * cells.count():
            return None
        units, moneys = (Counter(terms[name].to_list()) for name in ("unit", "money"))
        signs = {*units, *moneys} - {""}
        n_plain = max(parse_numbers(cells, mark).count() for mark in ".,")
        if len(signs) < 2 and n_plain >= policy.NEARLY_ALL * terms["row"].n_unique():
            return None
        found = conversions(units, any(moneys))
        is_compound = terms.height > 1.1 * terms["row"].n_unique()
        n_strange = len(units.keys() - {unit for unit, _, _ in found})
        if n_strange >= _MOST_UNITS or (is_compound and (n_strange or len(found) < 2)):
            return None
        moneys.pop("", None)
        return cls(
            cells.name, units=found, money=min(moneys, key=lambda m: (-moneys[m], m), default="")
        )

    @property
    def unit(self) -> str:
        """What its values count."""
        return f"{self.money} {self.units[0][0]}".strip()

    @property
    def plural(self) -> str:
        return f"amounts in {self.unit!r}" if self.unit else "amounts"

    def parse(self, cells: Series, style: Style) -> Series:
        """An amount in a unit or a currency that it cannot convert is null."""
        import polars as pl

        from corelet.tables.units import terms_of

        if cells.dtype.is_numeric():
            return super().parse(cells, style)
        terms = terms_of(cells)
        known = {unit: (factor, shift) for unit, factor, shift in self.units}
        if len(set(known.values())) == 1:  # With one unit, its spelling and its absence are clear.
            known |= {
                unit: (1.0, 0.0)
                for unit in terms["unit"].unique()
                if unit.lower() in ("", self.units[0][0].lower())
            }
        factor, shift = (
            terms["unit"]
            .replace_strict(
                {u: own[at] for u, own in known.items()}, default=np.nan, return_dtype=pl.Float64
            )
            .to_numpy()
            for at in (0, 1)
        )
        amounts = super().parse(terms["amount"].alias(self.name), style).to_numpy()
        values = terms["sign"].to_numpy() * amounts * factor + shift
        values[~terms["money"].str.to_lowercase().is_in(["", self.money.lower()]).to_numpy()] = (
            np.nan
        )
        rows = terms["row"].to_numpy()
        sums = np.where(
            np.bincount(rows, minlength=len(cells)), np.bincount(rows, values, len(cells)), np.nan
        )
        return pl.Series(cells.name, sums, pl.Float64, nan_to_null=True)

    def doubt(self, cells: Series) -> str | None:
        """What to tell of units that it converts, or cannot."""
        from corelet.tables.units import terms_of

        terms, known = (
            terms_of(cells),
            {unit: (factor, shift) for unit, factor, shift in self.units},
        )
        strange = {*terms["unit"]} - known.keys() | {*terms["money"]} - {"", self.money}
        if strange:
            return (
                f"Column {self.name!r} mixes units. It is read in "
                f"{self.unit or 'plain numbers'!r}, "
                f"and amounts in {quote_some(sorted(strange))} count as missing. Convert them "
                "first."
            )
        if known.get("") == known.get("m") is not None:
            return (
                f"Column {self.name!r} has numbers with and without 'm', which is not read as "
                "millions."
            )
        if len(set(known.values())) > 1 and self.units[0][0]:
            return (
                f"Column {self.name!r} has the units {quote_some(known)}, and is read in "
                f"{self.unit!r}."
            )
        return None

    def fields(self) -> Fields:
        return super().fields() | {"units": self.units, "money": self.money}

    def is_valid(self) -> bool:
        return super().is_valid() and bool(np.isfinite([own[1:] for own in self.units]).all())
