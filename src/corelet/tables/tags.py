"""Lists of tags, such as ``wifi;tv;pool``."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from corelet import policy
from corelet._types import Array, Notify
from corelet.model.schema import Fields
from corelet.tables.columns import Series
from corelet.tables.dialect import Dialect
from corelet.tables.vocabulary import UNSEEN, Vocabulary, key_of, quote_some

# For each way to write a list, what stands between its tags.
_SEPARATORS = {
    ";": "[;；]",
    "|": r"\|",
    ",": "[,，、]",
    "/": "/",
    "+": r"\+",
    "#": "#",
    " ": r"\s+",
}


def _split(text: str, separator: str) -> list[str]:
    """Brackets and quotes are those of a list in Python, JSON or SQL."""
    tags = (tag.strip(" \t'\"") for tag in re.split(_SEPARATORS[separator], text.strip("[]{} ")))
    return [tag for tag in tags if key_of(tag)]


@dataclass(frozen=True)
class Tags:
    """One 0/1 feature for each tag."""

    name: str
    separator: str
    levels: tuple[str, ...]

    kind: ClassVar[str] = "tags"
    role: ClassVar[str] = "number"

    @classmethod
    def propose(cls, name: str, spellings: Counter[str]) -> "Tags | None":
        """If a few tags make up many different cells."""
        for separator in _SEPARATORS if len(spellings) > policy.FEW_LEVELS else ():
            if (
                sum(bool(re.search(_SEPARATORS[separator], text)) for text in spellings)
                < len(spellings) / 3
            ):
                continue
            lists, counts = [_split(text, separator) for text in spellings], Counter[str]()
            for tags, count in zip(lists, spellings.values(), strict=True):
                counts.update(dict.fromkeys(tags, count))
            lengths = [len(tags) for tags in lists]
            # Sentences have many more words than a list has tags, and fields are always as many.
            most = 3 * policy.FEW_LEVELS if separator == " " else 2 * policy.SPARSE_FEATURES
            has_fields = separator in " /" and np.ptp([n for n in lengths if n] or 0) < 2
            if len(counts) <= min(most, 0.6 * len(spellings)) and not has_fields:
                found = Vocabulary.of(counts, keep_missing=False, most=policy.AUTO_LEVELS)
                return cls(name, separator, found.levels) if found.levels else None
        return None

    @property
    def width(self) -> int:
        return len(self.levels)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.levels)

    def read(self, cells: Series, dialect: Dialect, notify: Notify) -> Array:
        """The features themselves."""
        from corelet.tables.series import distinct_texts

        texts, which = distinct_texts(cells)
        marks, unseen = np.zeros((len(texts), self.width), bool), set()
        for row, text in zip(marks, texts, strict=True):
            for tag in _split(text, self.separator):
                if (code := self._vocabulary.code(tag)) == UNSEEN:
                    unseen.add(tag)
                else:
                    row[code] = True
        if unseen and self.width < policy.AUTO_LEVELS:
            notify(
                f"Column {self.name!r} has tags that the model does not know: "
                f"{quote_some(sorted(unseen))}."
            )
        return np.asarray(marks[which])

    def encode(self, marks: Array, out: Array) -> None:
        out[:] = marks

    def feature_names(self) -> list[str]:
        return [f"{self.name}_{tag}" for tag in self.levels]

    def fields(self) -> Fields:
        return {"separator": self.separator, "levels": self.levels}

    def is_valid(self) -> bool:
        return self.separator in _SEPARATORS and all(isinstance(tag, str) for tag in self.levels)
