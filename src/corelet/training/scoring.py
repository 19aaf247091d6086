"""scikit-learn's scorers, applied to scores that are already made."""

import warnings
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from corelet._types import Array
from corelet.model import Classes
from corelet.training.calibration import fit_inverse_temperature
from corelet.validation import Measure, Scored

# Thresholds that are tried, as quantiles of the held-out probabilities.
_N_THRESHOLDS = 100


class _ScoredClasses(ClassifierMixin, BaseEstimator):
    """A classifier whose rows are their own scores."""

    def __init__(self, output: Classes) -> None:
        self.output, self.classes_ = output, output.labels

    def predict(self, scores: Array) -> Array:
        return self.output.answers(scores)

    def decision_function(self, scores: Array) -> Array:
        return self.output.decisions(scores)

    def predict_proba(self, scores: Array) -> Array:
        return self.output.probabilities(scores)


class _ScoredNumbers(RegressorMixin, BaseEstimator):
    def predict(self, scores: Array) -> Array:
        return scores


def _apply(scoring: Any, estimator: Any, scores: Array, y: Array, weight: Array) -> float:
    weights = {} if np.ptp(weight) == 0 else {"sample_weight": weight}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as of a trial that never predicts some class.
        try:
            return float(get_scorer(scoring)(estimator, scores, y, **weights))
        except ValueError as error:
            raise ValueError(f"The scorer {scoring!r} does not suit this model: {error}") from error


def for_classes(scoring: Any, n_classes: int) -> Any:
    """The AUC of several classes is each one's against the rest."""
    return "roc_auc_ovr" if scoring == "roc_auc" and n_classes > 2 else scoring


def _score_classes(scoring: Any, output: Classes, held: Scored) -> float:
    # Scorers such as "f1" take 1 for the positive label, so two classes go by their numbers.
    if isinstance(scoring, str):
        output = replace(output, labels=np.arange(len(output.labels)))
    scoring = for_classes(scoring, len(output.labels))
    return _apply(scoring, _ScoredClasses(output), held.scores, output.labels[held.y], held.weight)


def _measure_classes(held: Scored, scoring: Any, labels: Array) -> float:
    output = Classes(labels, fit_inverse_temperature(held, len(labels)))
    return _score_classes(scoring, output, held)


def _measure_numbers(held: Scored, scoring: Any, units: tuple[float, Array]) -> float:
    guesses, y = (units[0] * part + units[1] for part in (held.scores, held.y))
    if y.shape[1] == 1:
        guesses, y = guesses[:, 0], y[:, 0]
    return _apply(scoring, _ScoredNumbers(), guesses, y, held.weight)


def _accuracy(held: Scored) -> float:
    return float(np.average(Classes(held.y).numbers(held.scores) == held.y, weights=held.weight))


def class_measure(scoring: Any, labels: Array) -> Measure:
    """The scorer, or accuracy, as a function of held-out scores."""
    return (
        _accuracy if scoring is None else partial(_measure_classes, scoring=scoring, labels=labels)
    )


def number_measure(scoring: Any, scale: float, offset: Array) -> Measure:
    """The scorer, or R², of standardised scores, in the target's own units."""
    return partial(_measure_numbers, scoring=scoring or "r2", units=(scale, offset))


def with_threshold(output: Classes, threshold: Any, held: Scored | None) -> Classes:
    """The output with this threshold: a probability, or a scorer to tune it for on ``held``."""
    if threshold is None:
        return output
    if len(output.labels) != 2:
        raise ValueError(f"`threshold` needs two classes, and there are {len(output.labels)}.")
    if isinstance(threshold, Real):
        return replace(output, threshold=float(threshold))
    if held is None:
        raise ValueError("There are too few rows to tune `threshold` on. Give it as a number.")
    if (
        threshold in ("f1", "precision", "recall")
        and np.average(held.y, weights=held.weight) > 2 / 3
    ):
        warnings.warn(
            f"`threshold` is tuned to find {output.labels.tolist()[1]!r}, which sorts "
            f"last but is the "
            "common class. For the rare one, use 'f1_macro' or 'balanced_accuracy'.",
            stacklevel=2,
        )
    proba = np.quantile(output.probabilities(held.scores)[:, 1], np.linspace(0, 1, _N_THRESHOLDS))
    tried = np.unique(np.clip([*proba, *np.linspace(0.05, 0.95, 19)], 1e-9, 1 - 1e-9))
    values = np.array(
        [_score_classes(threshold, replace(output, threshold=t), held) for t in tried]
    )
    if not np.nanmax(values) > np.nanmin(values) and len(np.unique(proba)) > 2:
        raise ValueError(f"The scorer {threshold!r} does not depend on a threshold. Try 'f1'.")
    # The curve is noisy, so the best stretch of it wins.
    smooth = np.convolve(
        np.pad(np.nan_to_num(values, nan=-np.inf), 2, "edge"), [1, 2, 3, 2, 1], "valid"
    )
    return replace(output, threshold=float(tried[smooth.argmax()]))
