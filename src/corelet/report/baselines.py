"""What ordinary learners score on other sets of rows, for comparison."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from corelet import policy
from corelet._types import Array
from corelet.condense.candidates import Candidates
from corelet.condense.learners import fit_predict
from corelet.report.scores import accuracy_figures, confusion
from corelet.rows import Block, Dataset, Rows, dense, parallel_map, seeds

# Ordinary learners are slow, so they see at most this many rows, and this many cells.
_BASELINE_ROWS, _BASELINE_CELLS = 10_000, 2_000_000
# Boosting sees at most this many cells, counted once for each of its trees in a round.
_BOOSTED_CELLS = 20_000_000


def baseline_sample(data: Dataset, seed: int) -> Block:
    """As many rows as ordinary learners can be asked to fit, in the classes' own proportions."""
    size = int(
        np.clip(_BASELINE_CELLS * data.n_rows / max(data.n_entries, 1), 2000, _BASELINE_ROWS)
    )
    chance = np.maximum(size / data.n_rows, 10 / np.maximum(data.counts, 1))
    return data.rows.sample(chance, seed + seeds.BASELINE_SAMPLE).collect()


def random_rows(data: Dataset, budget: Array, seed: int) -> Block:
    """``budget`` real rows of each class, weighted to restore the priors."""
    pool = data.rows.sample(
        (2 * budget + 30) / np.maximum(data.counts, 1), seed + seeds.RANDOM_BASELINE
    ).collect()
    budget = np.minimum(budget, np.bincount(pool.y, minlength=len(budget)))
    rows = pool[Candidates(pool, budget, seed).random()]
    return replace(rows, weight=data.weights[rows.y] / budget[rows.y])


@dataclass(frozen=True)
class Evaluation:
    """Learners, and the held-out rows that they are scored on."""

    learners: dict[str, Any]
    held: Block
    n_classes: int
    seed: int

    def confusions(self, rows: Block, *, weighted: bool = False) -> dict[str, Array]:
        """Each learner's confusion matrix after it is fitted on the rows."""
        rows = replace(rows, weight=rows.weight / rows.weight.mean())

        def counts(learner: Any) -> Array:
            guesses = fit_predict(learner, rows, self.held.X, weighted=weighted, seed=self.seed)
            return confusion(self.held.y, guesses, self.n_classes)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A baseline's convergence is not the user's concern.
            return dict(
                zip(self.learners, parallel_map(counts, list(self.learners.values())), strict=True)
            )


def mean_figures(confusions: dict[str, Array]) -> dict[str, Any]:
    """The learners' mean figures, with each learner's own under "learners".

    The mean of the learners' intervals is that of a typical learner, and is not itself exact.
    """
    each = {name: accuracy_figures(counts) for name, counts in confusions.items()}
    first = next(iter(each.values()))
    means = {
        key: np.mean([figures[key] for figures in each.values()], axis=0).tolist() for key in first
    }
    return means | {"scored_rows": first["scored_rows"], "learners": each}


def boosting_figures(data: Dataset, scored: Rows, seed: int) -> dict[str, Any] | None:
    """What default gradient boosting scores on the same rows; None where it would be very slow."""
    if data.n_features > policy.SPARSE_FEATURES or len(data.strata) > policy.MAX_PAIRED_CLASSES:
        return None
    most = _BOOSTED_CELLS // (data.n_features * max(len(data.strata) - 1, 1))
    rows = data.sample(max(most, 2000), np.inf, seed + seeds.BASELINE_SAMPLE).rows.collect()
    has_classes = rows.y.ndim == 1
    kind = HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
    can_stop = np.unique(rows.stratum, return_counts=True)[1].min() > 1  # It splits by class.
    booster = kind(early_stopping="auto" if can_stop else False, random_state=seed)
    booster.fit(dense(rows.X), rows.y.ravel(), rows.weight / rows.weight.mean())

    def add(totals: Array, block: Block) -> Array:
        if not len(block):
            return totals
        misses = booster.predict(dense(block.X)) - block.y.ravel()
        return np.asarray(totals + np.array([len(block), (misses == 0).sum(), misses @ misses]))

    n_rows, n_right, squares = scored.fold(add, np.zeros(3))
    score = {"accuracy": n_right / n_rows} if has_classes else {"rmse": (squares / n_rows) ** 0.5}
    return score | {"n_rows": len(rows)}
