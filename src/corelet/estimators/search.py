"""The estimator that tunes a core-set classifier."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold, check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from corelet import policy
from corelet._compat import public
from corelet._types import Array, silent
from corelet.estimators import inputs
from corelet.estimators.base import (
    Estimator,
    fitting,
    validate,
)
from corelet.estimators.machine import KernelMachine
from corelet.rows import Block, Dataset
from corelet.rows.block import stratified_folds
from corelet.training.settings import Settings
from corelet.training.tuning import Standings, compare_settings

_TUNABLE = {"C", "gamma", "theta", "mu"}


@public
class CoresetSearchCV(MetaEstimatorMixin, ClassifierMixin, Estimator):
    """Choose C, gamma, theta and mu by cross-validated accuracy, then fit on all rows.

    Every setting is tried on 256 core points and the finalists on 1,024; small data uses the exact
    machine. Within a fold, settings share core points and distances, and start from each other.
    Folds are used in order until 5,000 rows have been scored.

    Parameters
    ----------
    estimator : CoresetSVC or CoresetODM
        Its ``random_state``, ``n_jobs``, ``max_memory`` and ``verbose`` serve the search too.
    param_grid : dict or list of dict, default=None
        As for ``GridSearchCV``. By default C in 0.1 to 100 and gamma in 1/4 to 16 times "scale",
        and for ODM theta in (0.1, 0.4) and mu in (0.1, 0.8).
    cv : int or splitter, default=3
        A number of shuffled, stratified folds of at most 60,000 sampled rows; or a splitter or a
        list of splits, which is applied to all rows.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_
    cv_results_ : dict
        For each setting its "params", its "mean_test_score", the "n_core" that gave the score, and
        for the finalists the "projected_score" that decides among them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from corelet import CoresetSearchCV, CoresetSVC
    >>> search = CoresetSearchCV(CoresetSVC(random_state=0), {"C": [1e-4, 10]})
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 10}
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [KernelMachine],
        "param_grid": [dict, list, None],
        "cv": ["cv_object"],
    }

    def __init__(self, estimator: Any, param_grid: Any = None, *, cv: Any = 3) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Search, and fit the best setting. Rows that share one of ``groups`` share a fold."""
        self._validate_params()
        if self.estimator.diameter is not None:
            raise ValueError("Tuning chooses its own core points. Set n_core, not diameter.")
        probe = clone(self.estimator)
        with fitting(probe) as progress:
            data = inputs.training_data(probe, X, y, sample_weight)
            grid = list(
                ParameterGrid(
                    default_grid(probe, data) if self.param_grid is None else self.param_grid
                )
            )
            if foreign := set().union(*grid) - _TUNABLE:
                raise ValueError(f"Only {sorted(_TUNABLE)} can be tuned, not {sorted(foreign)}.")
            trials = [clone(probe).set_params(**params) for params in grid]
            for trial in trials:
                validate(trial)
            listener = progress if data.rows.is_local else silent
            candidates = [trial.settings_for(data, listener) for trial in trials]
            candidates = [replace(settings, seed=candidates[0].seed) for settings in candidates]
            data = inputs.with_class_weight(data, probe.class_weight)
            cv = 3 if self.cv is None else self.cv
            if groups is not None and isinstance(cv, Integral):
                cv = StratifiedGroupKFold(cv, shuffle=True, random_state=candidates[0].seed)
            if isinstance(cv, Integral):
                data = data.sample(policy.TUNING_ROWS, candidates[0].memory / 8, candidates[0].seed)
            else:
                cv = list(check_cv(cv, y, classifier=True).split(X, y, groups))
            accuracy, sizes, projected = data.rows.apply(
                partial(_cross_validate, classes=data.strata, cv=cv, candidates=candidates)
            )
            best = int(np.nanargmax(projected))
            model = clone(self.estimator).set_params(**grid[best]).fit(X, y, sample_weight)
        self.cv_results_ = {
            "params": grid,
            "mean_test_score": accuracy,
            "n_core": sizes,
            "projected_score": projected,
        }
        self.best_estimator_, self.best_params_ = model, grid[best]
        self.best_score_ = float(accuracy[best])
        self.classes_, self.n_features_in_ = model.classes_, model.n_features_in_
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_
        return self

    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: Any) -> Any:
        """The best estimator's classes."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best estimator's score."""
        return float(self._best().score(X, y, sample_weight))

    def decision_function(self, X: Any) -> Any:
        """The best estimator's scores."""
        return self._best().decision_function(X)

    @available_if(lambda self: self.estimator.probability)
    def predict_proba(self, X: Any) -> Any:
        """The best estimator's probabilities."""
        return self._best().predict_proba(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _cross_validate(rows: Block, classes: Array, cv: Any, candidates: list[Settings]) -> Standings:
    if isinstance(cv, Integral):
        if cv < 2:
            raise ValueError(f"cv must be at least 2, not {cv}.")
        dealt = stratified_folds(rows, int(cv), candidates[0].seed)
        folds = [(dealt != fold, dealt == fold) for fold in np.unique(dealt)]
    else:
        folds = [(np.isin(rows.index, fitted), np.isin(rows.index, held)) for fitted, held in cv]
    return compare_settings(rows, classes, folds, candidates)


def default_grid(estimator: Any, data: Dataset) -> dict[str, list[float]]:
    """The settings that a search tries unless it is given others."""
    grid = {"C": [0.1, 1.0, 10.0, 100.0]}
    if estimator.kernel != "linear":
        grid["gamma"] = [data.scale_gamma() * factor for factor in (0.25, 1, 4, 16)]
    if hasattr(estimator, "theta"):
        grid |= {"theta": [0.1, 0.4], "mu": [0.1, 0.8]}
    return grid
