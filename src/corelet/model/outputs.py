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
    """The highest score names the class. ``sharpness`` is None if there are no probabilities.

    With a ``threshold``, the second of two classes is chosen where its probability is above that.
    """

    labels: Array
    sharpness: float | None = None
    threshold: float | None = None

    @property
    def cut(self) -> float:
        """The score that has the threshold's probability."""
        if self.threshold is None or self.sharpness is None:
            return 0.0
        return float(np.log(self.threshold / (1 - self.threshold)) / (2 * self.sharpness))

    def decisions(self, scores: Array) -> Array:
        """As ``decision_function`` gives them: for two classes, positive for the second."""
        return scores[:, 0] - self.cut if scores.shape[1] == 1 else scores

    def numbers(self, scores: Array) -> Array:
        """Each row's position in ``labels``."""
        return decide(scores - self.cut)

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
        gap = best[:, 0] - self.cut if scores.shape[1] == 1 else best[:, 1] - best[:, 0]
        return np.flatnonzero(np.abs(gap) < policy.NEAR_TIE)


@dataclass(frozen=True)
class Quantities:
    """The scores are the answers: one number a row if ``is_flat``, else one for each head.

    On held-out rows, an error of at most ``widths[i]`` had the chance ``coverages[i]``.
    """

    is_flat: bool = True
    coverages: Array | None = None
    widths: Array | None = None

    def answers(self, scores: Array) -> Array:
        """Each row's predicted target."""
        return scores[:, 0] if self.is_flat else scores

    def calibrated(self, errors: Array) -> "Quantities":
        """With split conformal intervals, from the errors of rows that the fit did not see."""
        n_rows = len(errors)
        # The k-th smallest error covers a new row with the chance k / (n + 1). Not all are kept.
        wanted = np.r_[
            np.arange(5, 80, 5) / 100, np.arange(80, 99) / 100, 0.975, 0.99, 0.995, 0.999
        ]
        ranks = np.unique(np.minimum(np.ceil(wanted * (n_rows + 1) - 1e-9), n_rows)).astype(int)
        return Quantities(
            self.is_flat, ranks / (n_rows + 1), np.sort(np.abs(errors), axis=0)[ranks - 1]
        )

    def half_width(self, coverage: float) -> Array:
        """For each target, the error that a new row stays within with at least this chance."""
        if self.coverages is None or self.widths is None:
            raise ValueError(
                "This model has no intervals. Fit it with intervals=True, on more rows."
            )
        if not 0 < coverage <= self.coverages[-1] + 1e-12:
            raise ValueError(
                f"The coverage must be above 0 and, with the rows that were held out, at most "
                f"{self.coverages[-1]:.4g}, not {coverage}."
            )
        return np.asarray(self.widths[np.searchsorted(self.coverages, coverage - 1e-12)])


@dataclass(frozen=True)
class Novelty:
    """A negative score marks an outlier. Far from all training rows the score is ``-offset``."""

    offset: float

    def answers(self, scores: Array) -> Array:
        """1 for an ordinary row, and -1 for an outlier."""
        return np.where(scores[:, 0] < 0, -1, 1)


Output = Classes | Quantities | Novelty
