"""Where in the day, the week and the year a moment lies."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from corelet._types import Array, Notify
from corelet.model.schema import Fields
from corelet.tables.dialect import Dialect

# For days since 1970: the days to add, the cycle's length, and whether only whole days count.
# That year began on a Thursday.
CYCLES = {"hour": (0.0, 1.0, False), "weekday": (3.0, 7.0, True), "season": (0.0, 365.2425, False)}
# A cycle is told from a trend only once the dates span this many of it.
_LEAST_TURNS = 1.9
GAP_PHASE = 0.5


def phase(
    days: Array, shift: Array | float, period: Array | float, is_whole: Array | bool
) -> Array:
    """The share of its cycle that each moment has passed."""
    return np.asarray(np.where(is_whole, np.floor(days + shift), days + shift) % period / period)


@dataclass(frozen=True)
class Cycle:
    """One feature of a column of dates, in UTC: from 0 to 1, and a half for a gap."""

    name: str
    part: str

    kind: ClassVar[str] = "cycle"
    role: ClassVar[str] = "number"
    width: ClassVar[int] = 1

    @classmethod
    def found_in(cls, name: str, days: Array) -> list["Cycle"]:
        """The cycles that these moments go round."""
        return [
            cls(name, part)
            for part, (shift, period, is_whole) in CYCLES.items()
            if np.ptp(days) >= _LEAST_TURNS * period
            and np.ptp(phase(days, shift, period, is_whole)) > 0.05
        ]

    def read(self, days: Array, dialect: Dialect, notify: Notify) -> Array:
        """From the values that its column of dates has read."""
        return np.where(np.isnan(days), GAP_PHASE, phase(np.nan_to_num(days), *CYCLES[self.part]))

    def encode(self, phases: Array, out: Array) -> None:
        out[:, 0] = phases

    def feature_names(self) -> list[str]:
        return [f"{self.name}_{self.part}"]

    def fields(self) -> Fields:
        return {"part": self.part}

    def is_valid(self) -> bool:
        return self.part in CYCLES
