"""The distinct values of a category or label column, however each is spelled."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from unicodedata import normalize

import numpy as np
import polars as pl

from corelet._types import Array
from corelet.io.values import FALSE, MISSING, NARROW, TRUE, as_text

UNSEEN = -1
_NARROW = str.maketrans(NARROW)


def _as_number(text: str) -> Decimal | None:
    # A leading zero marks a code, and so does an exponent, as in "2E5".
    digits = text.lstrip("+-")
    if not digits.replace(".", "", 1).isdigit() or (digits[0] == "0" and digits[1:2].isdigit()):
        return None
    try:
        return Decimal(text)
    except InvalidOperation:
        return None


def key_of(text: str | None) -> str:
    """What all spellings of one value share; empty for a missing one."""
    plain = " ".join(normalize("NFC", text or "").translate(_NARROW).split())
    if plain.lower() in MISSING:
        return ""
    if (number := _as_number(plain)) is not None:
        return f"{number.normalize() + 0:f}" if len(plain) < 28 else plain
    # One letter's case is its meaning, as among handwritten characters.
    return plain if len(plain) == 1 else plain.casefold()


def count_spellings(cells: pl.Series) -> Counter[str]:
    """How often each text occurs, with "" for an empty cell."""
    return Counter(dict(as_text(cells).fill_null("").alias("text").value_counts().iter_rows()))


@dataclass(frozen=True)
class Vocabulary:
    """Values in a fixed order, each under its commonest spelling."""

    levels: tuple[str, ...]

    @classmethod
    def of(
        cls, spellings: Counter[str], *, keep_missing: bool, most: int | None = None
    ) -> "Vocabulary":
        """The ``most`` commonest values, in numerical or else alphabetical order."""
        shown: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for text, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
            if (key := key_of(text)) or keep_missing:
                shown.setdefault(key, text)
                counts[key] += count
        keys = sorted(counts, key=lambda key: (-counts[key], key))[:most]
        numeric = all(_as_number(key) is not None for key in keys)
        return cls(tuple(shown[key] for key in sorted(keys, key=Decimal if numeric else str)))

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {key_of(level): code for code, level in enumerate(self.levels)}
        aliases = {key.swapcase(): code for key, code in codes.items() if len(key) == 1}
        # A reader that took the codes for numbers has dropped their leading zeros.
        aliases |= {key_of(str(int(key))): code for key, code in codes.items() if key.isdecimal()}
        truths = ((*TRUE, "1"), (*FALSE, "0"))
        if all(key.lower() in ("", *truths[0], *truths[1]) for key in codes):
            for words in truths:
                for code in (code for key, code in codes.items() if key.lower() in words):
                    aliases |= dict.fromkeys([*words, *map(str.upper, words)], code)
        return aliases | codes

    def code(self, text: str | None) -> int:
        """The value's position, or ``UNSEEN``."""
        return self._codes.get(key_of(text), UNSEEN)

    def codes(self, cells: pl.Series) -> Array:
        """The position of each cell's value."""
        text = as_text(cells).fill_null("")
        distinct = text.unique()
        found = pl.Series([self.code(value) for value in distinct], dtype=pl.Int64)
        return text.replace_strict(distinct, found).cast(pl.Int64).to_numpy()

    def unseen(self, texts: Iterable[str]) -> list[str]:
        """The texts that are neither missing nor known."""
        return sorted(text for text in texts if key_of(text) and self.code(text) == UNSEEN)

    def typed(self) -> Array:
        """The levels as numbers or booleans if they then print as they were written, else text."""
        if set(self.levels) <= {"True", "False"}:
            return np.array([level == "True" for level in self.levels])
        for kind in (int, float):
            try:
                values = np.array([kind(level) for level in self.levels])
            except ValueError:
                continue
            if values.dtype.kind in "if" and tuple(map(str, values.tolist())) == self.levels:
                return values
        return np.array(self.levels)


def is_filled(cells: pl.Series) -> Array:
    """Where a category or label is not missing."""
    return np.asarray(Vocabulary(("",)).codes(cells) == UNSEEN)


def quote_some(texts: Iterable[object], most: int = 5) -> str:
    """The first few, quoted, for a message."""
    listed = [repr(str(text)[:40]) for text in texts]
    return ", ".join(listed[:most]) + (
        f" and {len(listed) - most:,} more" if len(listed) > most else ""
    )
