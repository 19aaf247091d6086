"""What a machine's scores mean."""

from dataclasses import dataclass

import numpy as np

from corelet import policy
from corelet._types import Array


def decide(scores: Array) -> Array:
    """The class number that the heads' scores choose for each row."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def log_chances(scores: Array, sharpness: float) -> Array:
    """The log-softmax of the scores times ``sharpness``; one head ``f`` stands for ``[-f, f]``."""
    logits = sharpness * (np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores)
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


@dataclass(frozen=True)
class Classes:
    """The highest score names the class. ``sharpness`` is None if there are no probabilities."""

    labels: Array
    sharpness: float | None = None

    def numbers(self, scores: Array) -> Array:
        """Each row's position in ``labels``."""
        return decide(scores)

    def answers(self, scores: Array) -> Array:
        """Each row's label."""
        return np.asarray(self.labels[self.numbers(scores)])

    def probabilities(self, scores: Array) -> Array:
        """Shape (rows, classes). The largest is always the highest score's."""
        if self.sharpness is None:
            raise ValueError("This model has no probabilities. Train it with `probability`.")
        chances = np.exp(log_chances(scores, self.sharpness))
        # Rounding can tie two classes whose scores differ.
        chosen = decide(scores)
        tied = np.flatnonzero(chances.argmax(axis=1) != chosen)
        chances[tied, chosen[tied]] = np.nextafter(chances[tied].max(axis=1), 1)
        return np.asarray(chances)

    def near_ties(self, scores: Array) -> Array:
        """The rows whose class could turn on rounding."""
        best = np.sort(scores, axis=1)[:, -2:]
        gap = best[:, 0] if scores.shape[1] == 1 else best[:, 1] - best[:, 0]
        return np.flatnonzero(np.abs(gap) < policy.NEAR_TIE)
