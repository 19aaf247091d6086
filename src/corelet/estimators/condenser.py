"""The estimator that condenses to any budget."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import HasMethods, StrOptions

from corelet import policy
from corelet._compat import public
from corelet._types import Array, silent
from corelet.condense.contest import Goal, choose_rows
from corelet.condense.domain import Domain
from corelet.condense.learners import LEARNERS
from corelet.cover.kmeans import share_out
from corelet.estimators import inputs
from corelet.estimators.base import (
    COMMON_CONSTRAINTS,
    COUNT,
    Estimator,
    draw_seed,
    fitting,
)
from corelet.estimators.frames import Resampler, column_types, empty_like, rows_like
from corelet.rows import Dataset, seeds
from corelet.rows.memory import memory_budget


@public
class Condenser(Resampler, Estimator):
    """Replace a training set by a few rows per class on which learners still score well.

    The candidates are random rows, per-class k-means and its medoids, gradient matching, and rows
    optimised through proxies of the learners. The real learners choose among them on held-out
    training rows. Condensing is not anonymisation: the result can hold or reveal real rows.

    Parameters
    ----------
    per_class : int or dict, default=10
        Rows for each class, or for each label. A class with no more than that keeps its real rows.
    target : classifier or str, default=None
        The learner to make the rows for, or one of "svc", "logistic", "knn", "mlp", "forest" and
        "boosting". By default a panel of the first five.
    size : int, default=None
        In place of ``per_class``: a total, shared in proportion to the classes' weights.
    weighted : bool, default=False
        Make the rows for fits that use ``sample_weight_``, and judge them by plain accuracy.
        Otherwise they are for unweighted fits, and judged by balanced accuracy.
    real_only : bool, default=False
        Return real rows only.
    clip : bool, default=False
        Keep each feature inside its observed range. Integers and booleans then stay so.
    max_memory, random_state, n_jobs, verbose
        As for :class:`CoresetSVC`.

    Attributes
    ----------
    samples_, labels_ : ndarray
        The condensed rows (CSR for sparse input) and their labels.
    sample_weight_ : ndarray
        Weights of mean 1 that restore the class priors.
    sample_indices_ : ndarray
        Each row's position in the input, or -1 where it is synthetic.
    method_ : str
        The candidate that won.
    scores_ : dict
        Each candidate's held-out score, averaged over the learners.
    learner_scores_ : dict of dict
        The same, learner by learner.
    history_ : dict of ndarray
        The proxies' loss at each step, for each candidate that was learned.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from corelet import Condenser
    >>> rows, labels = Condenser(2, target="knn").fit_resample(*load_iris(return_X_y=True))
    >>> rows.shape
    (6, 4)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **COMMON_CONSTRAINTS,
        "per_class": [COUNT, dict],
        "target": [HasMethods(["fit", "predict"]), StrOptions(set(LEARNERS)), None],
        "size": [COUNT, None],
        "weighted": ["boolean"],
        "real_only": ["boolean"],
        "clip": ["boolean"],
    }

    def __init__(
        self,
        per_class: int | dict[Any, int] = 10,
        target: Any = None,
        *,
        size: int | None = None,
        weighted: bool = False,
        real_only: bool = False,
        clip: bool = False,
        max_memory: int | str | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.per_class = per_class
        self.target = target
        self.size = size
        self.weighted = weighted
        self.real_only = real_only
        self.clip = clip
        self.max_memory = max_memory
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Condense the rows ``X`` with labels ``y``."""
        dtypes = column_types(X)
        whole = np.array([dtype.kind in "biu" for dtype in dtypes])
        rounding = partial(_rounded, whole=whole) if whole.any() and self.clip else None
        with fitting(self) as progress:
            data = inputs.training_data(self, X, y, sample_weight)
            inputs.warn_if_lopsided(data, getattr(self, "feature_names_in_", None))
            budget = self._budget(data)[data.counts > 0]
            data = data.without_empty_strata()
            memory = memory_budget(self.max_memory)
            seed = draw_seed(self.random_state)
            goal = Goal(
                budget=budget,
                classes=data.strata,
                target=self.target,
                domain=Domain.of(data, self.clip, data.rounding or rounding),
                real_only=self.real_only,
                weighted=self.weighted,
                present=partial(rows_like, empty_like(X)),
                memory=memory,
                seed=seed,
                progress=progress if data.rows.is_local else silent,
            )
            pool = data.sample(
                policy.POOL_ROWS, memory / 6, seed + seeds.POOL, least=policy.POOL_PER_ROW * budget
            )
            outcome = pool.rows.apply(partial(choose_rows, goal=goal))
            rows = outcome.rows
            keeps_type = whole.all() and (self.clip or self.real_only)
            self.samples_ = rows.X.astype(np.result_type(*dtypes)) if keeps_type else rows.X
            self.labels_ = data.strata[rows.y]
            # The pool only estimates the priors; these are exact.
            weight = (data.weights / np.bincount(rows.y))[rows.y]
            self.sample_weight_, self.sample_indices_ = weight / weight.mean(), rows.index
            self.method_, self.learner_scores_ = outcome.winner, outcome.scores
            self.history_ = outcome.losses
            self.scores_ = {
                name: float(np.mean(list(by.values()))) for name, by in outcome.scores.items()
            }
        return self

    def _budget(self, data: Dataset) -> Array:
        labels = data.strata.tolist()
        if self.size is not None:
            if self.size < (n_classes := np.count_nonzero(data.counts)):
                raise ValueError(
                    f"size={self.size} cannot give each of the {n_classes} classes a row."
                )
            return share_out(self.size, data.weights, data.counts, least=1)
        if not isinstance(self.per_class, dict):
            return np.full(len(labels), self.per_class)
        if set(self.per_class) != set(labels):
            raise ValueError(
                f"per_class names {list(self.per_class)}, but the classes are {labels}."
            )
        if not all(
            isinstance(count, int | np.integer) and count >= 1 for count in self.per_class.values()
        ):
            raise ValueError("per_class must give each class a whole number of rows, at least 1.")
        return np.array([self.per_class[label] for label in labels])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags


def _rounded(rows: Array, whole: Array) -> Array:
    return np.where(whole, np.rint(rows), rows)
