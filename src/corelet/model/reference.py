"""What a model keeps of its training rows, to explain and to notice drift. None is a real row."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from corelet._types import Array, Matrix


class Histogram(NamedTuple):
    """How many rows lay in each bin of a number, or had each of a category's common levels.

    A number has one feature, and its first and last ``edges`` are its range. It counts gaps, what
    lies below, each bin, and what lies above. A category counts its other levels, and then each of
    its ``features``.
    """

    features: Array
    edges: Array
    counts: Array


@dataclass(frozen=True)
class Reference:
    """The ``background`` rows are means of several, and their ``weights`` give the mean score.

    ``facts`` say how the model was made, by title.
    """

    histograms: tuple[Histogram, ...]
    background: Matrix | None = None
    weights: Array | None = None
    facts: dict[str, str] = field(default_factory=dict)

    def narrowed(self, is_kept: Array) -> "Reference":
        """For rows that have only some of the features, its histograms' among them."""
        numbers = np.cumsum(is_kept) - 1
        histograms = tuple(own._replace(features=numbers[own.features]) for own in self.histograms)
        rows = None if self.background is None else self.background[:, np.flatnonzero(is_kept)]
        return replace(self, histograms=histograms, background=rows)
