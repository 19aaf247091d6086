"""The kinds of column: how each becomes features, and how features become cells again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from corelet._types import Array
from corelet.io.values import Style, as_text, is_gap, parse_dates, parse_numbers
from corelet.io.vocabulary import UNSEEN, Vocabulary, count_spellings, quote_some

Notify = Callable[[str], None]


@dataclass(frozen=True)
class Number:
    """One feature, ``(value - offset) / scale``, where a gap counts as ``fill``."""

    name: str
    offset: float
    scale: float
    fill: float
    # The decimals that its values are written with; None for as many as they need.
    decimals: int | None

    kind = "number"
    width = 1

    @staticmethod
    def parse(cells: pl.Series, style: Style) -> pl.Series:
        """The cells' values, null where there is none."""
        return parse_numbers(cells, style)

    def encode(self, cells: pl.Series, style: Style, out: Array, notify: Notify) -> None:
        """Fill ``out``, of shape (rows, width)."""
        values = self.parse(cells, style)
        if values.null_count():
            strays = as_text(cells).filter(values.is_null() & ~is_gap(cells))
            examples = quote_some(strays.unique(maintain_order=True))
            if len(strays) > len(cells) / 2 and len(strays) > 1:
                raise ValueError(
                    f"Column {self.name!r} should hold {self.kind}s, but has {examples}."
                )
            if len(strays):
                notify(
                    f"Column {self.name!r} holds {self.kind}s, so {examples} counts as missing. "
                    "If these are categories, train with --categorical."
                )
        out[:, 0] = (values.fill_null(self.fill).to_numpy() - self.offset) / self.scale

    def _values(self, features: Array) -> Array:
        values = features[:, 0].astype(float) * self.scale + self.offset
        # Features are float32, so digits past the seventh of the scale are noise.
        decimals = (
            6 - int(np.floor(np.log10(self.scale))) if self.decimals is None else self.decimals
        )
        return np.asarray(np.round(values, decimals) + 0.0)

    def snap(self, features: Array) -> Array:
        """The features of the nearest values that could be written."""
        return np.asarray((self._values(features)[:, None] - self.offset) / self.scale)

    def decode(self, features: Array) -> pl.Series:
        """The cells that these features stand for."""
        return self.cells(pl.Series(self.name, self._values(features)))

    def cells(self, values: pl.Series) -> pl.Series:
        """Values in the type that shows them best."""
        whole = values.cast(pl.Int64, strict=False)
        return whole if self.decimals == 0 and whole.eq_missing(values).all() else values


@dataclass(frozen=True)
class Date(Number):
    """A number of days since 1970."""

    kind = "date"

    @staticmethod
    def parse(cells: pl.Series, style: Style) -> pl.Series:
        return parse_dates(cells, style)

    def cells(self, values: pl.Series) -> pl.Series:
        moments = ((values * 86_400).round().cast(pl.Int64) * 1000).cast(pl.Datetime("ms"))
        return moments.dt.date() if self.decimals == 0 else moments


@dataclass(frozen=True)
class Category:
    """One 0/1 feature for each level. Missing may be a level; an unseen value sets none."""

    name: str
    levels: tuple[str, ...]

    kind = "category"

    @property
    def width(self) -> int:
        """How many features it makes."""
        return len(self.levels)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The levels, to look spellings up in."""
        return Vocabulary(self.levels)

    def encode(self, cells: pl.Series, style: Style, out: Array, notify: Notify) -> None:
        """Fill ``out``, of shape (rows, width), which starts at zero."""
        codes = self.vocabulary.codes(cells)
        known = np.flatnonzero(codes != UNSEEN)
        out[known, codes[known]] = 1
        if len(known) < len(cells) and (unseen := self.vocabulary.unseen(count_spellings(cells))):
            notify(
                f"Column {self.name!r} has values that the model does not know: "
                f"{quote_some(unseen)}."
            )

    def snap(self, features: Array) -> Array:
        """The features of the strongest level."""
        return np.asarray(features.argmax(axis=1)[:, None] == np.arange(self.width))

    def decode(self, features: Array) -> pl.Series:
        """The strongest level of each row."""
        return pl.Series(
            self.name, [self.levels[code] or None for code in features.argmax(axis=1)], pl.String
        )


Column = Number | Category
KINDS: dict[str, type[Column]] = {kind.kind: kind for kind in (Number, Date, Category)}
