"""What the two kernel classifiers share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.metaestimators import available_if

from corelet import policy
from corelet._types import Array, Matrix, Progress
from corelet.estimators import inputs
from corelet.estimators.base import (
    COMMON_CONSTRAINTS,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    Estimator,
    draw_seed,
    fitting,
)
from corelet.kernels import Kernel
from corelet.kernels.device import check_device_name, find_device
from corelet.model import KERNEL_NAMES, Classes, Expansion, Model
from corelet.model.schema import model_fields, read_model
from corelet.problem import Problem
from corelet.problem.losses import Loss
from corelet.problem.tasks import Classification
from corelet.rows import Dataset
from corelet.rows.memory import memory_budget
from corelet.solvers.svrg import plan
from corelet.theory import duality
from corelet.theory.coreset import certify, largest_diameter
from corelet.training.calibration import fit_sharpness
from corelet.training.guessing import NO_BETTER_THAN_A_GUESS, is_a_guess
from corelet.training.settings import Settings, is_exact
from corelet.training.stages import Trained, train

MACHINE_CONSTRAINTS: dict[str, list[Any]] = {
    **COMMON_CONSTRAINTS,
    "C": [POSITIVE],
    "kernel": [StrOptions(set(KERNEL_NAMES))],
    "gamma": [POSITIVE, StrOptions({"scale", "auto"})],
    "degree": [COUNT],
    "coef0": [NOT_NEGATIVE],
    "nu": [Options(Real, {0.5, 1.5, 2.5})],
    "n_core": [COUNT, StrOptions({"auto"})],
    "diameter": [POSITIVE, None],
    "refine": ["boolean"],
    "solver": [StrOptions({"auto", "csvrg"})],
    "fit_intercept": ["boolean"],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "probability": ["boolean"],
    "tol": [NOT_NEGATIVE, None],
    "max_iter": [COUNT],
    "warm_start": ["boolean"],
    "step_size": [Interval(Real, 0, 1, closed="right"), None],
    "epoch_length": [COUNT, None],
    "snapshot": [StrOptions({"last", "random"})],
    "device": [str, None],
}


class KernelMachine(ClassifierMixin, Estimator, ABC):
    """A kernel classifier on a core set. Subclasses supply the loss."""

    _stored: ClassVar[dict[str, Any]] = {"model_": (model_fields, read_model)}

    @abstractmethod
    def _loss(self) -> Loss:
        """The loss that the parameters describe."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose core points for the rows ``X`` with labels ``y``, and solve on them.

        ``X`` is an array, a memory map, a sparse matrix, a data frame or a Dask collection.
        """
        before = vars(self).copy()
        with fitting(self) as progress:
            data = inputs.training_data(self, X, y, sample_weight)
            inputs.warn_if_lopsided(data, getattr(self, "feature_names_in_", None))
            self.n_rows_ = data.n_rows
            if self.solver == "auto" and self.diameter is None and data.n_rows <= policy.EXACT_ROWS:
                data = data.merged()
            settings = self.settings_for(data, progress)
            data = inputs.with_class_weight(data, self.class_weight)
            start = self._start(before)
            most_rows = max(before.get("_most_rows", 0), before.get("n_rows_", 0)) if start else 0
            self._most_rows = max(most_rows, self.n_rows_)
            if is_exact(data, settings) and most_rows > (settings.n_core or policy.EXACT_ROWS):
                settings = replace(settings, keep_points=True)  # A small batch must not drop them.
            trained = train(data, settings, start)
            sharpness = (
                fit_sharpness(data, settings, trained.expansion) if self.probability else None
            )
            self.model_ = Model(trained.expansion, Classes(data.strata, sharpness))
            self._record(trained)
            for message, category in self._doubts(data, settings, trained):
                warnings.warn(message, category, stacklevel=2)
        return self

    def _doubts(
        self, data: Dataset, settings: Settings, trained: Trained
    ) -> Iterator[tuple[str, type[Warning]]]:
        """Reasons to distrust a fit, each with the setting to change."""
        if trained.climbed:
            yield (
                (
                    "CSVRG's objective climbed, so it stopped and kept its best snapshot. The "
                    "cells "
                    "are too wide: raise `n_core`, lower `diameter`, or leave `solver` at 'auto'."
                ),
                ConvergenceWarning,
            )
        elif not trained.converged:
            yield (
                (
                    f"The solver stopped at max_iter={self.max_iter} before reaching its "
                    "tolerance. "
                    "Raise `max_iter` or `tol`, lower `C`, or scale the features."
                ),
                ConvergenceWarning,
            )
        if trained.at_limit:
            yield (
                (
                    f"The core set stopped at its limit of {trained.expansion.points.shape[0]:,} "
                    "points while still gaining. Set `n_core` higher, or raise `max_memory`."
                ),
                UserWarning,
            )
        held_out_guess = bool(trained.stages) and not trained.stages[-1].beats_guess
        if held_out_guess or is_a_guess(
            data, trained.expansion, settings.problem.task, settings.seed
        ):
            yield NO_BETTER_THAN_A_GUESS, UserWarning

    def _validate_params(self) -> None:
        """Check each parameter, and those that exclude each other."""
        super()._validate_params()
        if self.diameter is not None and self.n_core != "auto":
            raise ValueError("Set n_core or diameter, not both.")
        if self.diameter is not None and self.refine:
            raise ValueError("refine moves the core points, which would break diameter's coverage.")
        if self.device not in (None, "cpu"):
            check_device_name(self.device)
            if self.solver == "csvrg":
                raise ValueError(
                    "solver='csvrg' visits one row at a time, so it runs on the CPU only."
                )

    def settings_for(self, data: Dataset, progress: Progress) -> Settings:
        """What the parameters mean for these rows. For corelet's own meta-estimators."""
        if self.solver == "csvrg" and not data.rows.is_local:
            raise ValueError(
                "solver='csvrg' visits one row at a time, which a cluster cannot share. "
                "Use solver='auto'."
            )
        if self.device not in (None, "cpu") and data.rows.is_local:
            find_device(self.device)
        named = {"scale": data.scale_gamma(), "auto": 1 / data.n_features}
        gamma = named[self.gamma] if isinstance(self.gamma, str) else self.gamma
        return Settings(
            kernel=Kernel(
                self.kernel, float(gamma), int(self.degree), float(self.coef0), float(self.nu)
            ),
            problem=self._problem(data),
            memory=memory_budget(self.max_memory),
            n_core=None if self.n_core == "auto" else int(self.n_core),
            diameter=self.diameter,
            refine=bool(self.refine),
            solver=self.solver,
            tol=None if self.tol is None else float(self.tol),
            max_iter=self.max_iter,
            step_size=None if self.step_size is None else float(self.step_size),
            epoch_length=self.epoch_length,
            random_snapshot=self.snapshot == "random",
            seed=draw_seed(self.random_state),
            device=None if self.device == "cpu" else self.device,
            progress=progress,
        )

    def _problem(self, data: Dataset) -> Problem:
        return Problem(
            self._loss(), float(self.C), Classification(len(data.strata)), bool(self.fit_intercept)
        )

    def _start(self, before: dict[str, Any]) -> Expansion | None:
        if not self.warm_start or "model_" not in before:
            return None
        if before["n_features_in_"] != self.n_features_in_ or not np.array_equal(
            before["classes_"], self.classes_
        ):
            raise ValueError("warm_start needs the same features and classes as the last fit.")
        if self.n_core == "auto" and self.n_rows_ > 2 * before.get("_most_rows", before["n_rows_"]):
            return None  # A size that suited far fewer rows must be chosen again.
        start: Expansion = before["model_"].machine
        return start

    def _record(self, trained: Trained) -> None:
        self.n_iter_ = len(trained.objectives)
        self.history_ = {
            "objective": np.array(trained.objectives),
            "stage_n_core": np.array([stage.n_points for stage in trained.stages], int),
            "stage_accuracy": np.array([1 - stage.error for stage in trained.stages]),
        }

    @property
    def core_points_(self) -> Matrix:
        """The core points, shape (m, d)."""
        return self._fitted().machine.points

    @property
    def dual_coef_(self) -> Array:
        """Each head's coefficients, shape (1, m) for two classes and (classes, m) for more."""
        return self._fitted().machine.coef[:, :-1]

    @property
    def intercept_(self) -> Array:
        """Each head's intercept."""
        return self._fitted().machine.coef[:, -1]

    @property
    def gamma_(self) -> float:
        """The kernel's gamma as a number."""
        return self._fitted().machine.kernel.gamma

    def _fitted(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _respond(self, X: Any, finish: Callable[[Array], Array]) -> Any:
        """Score the rows, and turn the scores into an answer."""
        score = partial(inputs.score_rows, self._fitted(), n_jobs=self.n_jobs)
        return inputs.predict_rows(self, X, lambda rows: finish(score(rows)))

    def decision_function(self, X: Any) -> Any:
        """Scores of shape (n,) for two classes, positive for ``classes_[1]``, else (n, classes)."""
        return self._respond(X, lambda scores: scores[:, 0] if scores.shape[1] == 1 else scores)

    def predict(self, X: Any) -> Any:
        """The class of each row."""
        return self._respond(X, self._fitted().output.answers)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return float(accuracy_score(**inputs.predictions_beside(self.predict, X, y, sample_weight)))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Any:
        """Calibrated probabilities, whose largest is always the predicted class's."""
        if self._fitted().output.sharpness is None:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._respond(X, self.model_.output.probabilities)

    def certificate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, duality_gap: bool = False
    ) -> dict[str, Any]:
        """Coreset SVRG's constants and guarantees for this model, given its training rows.

        With ``duality_gap``, also a bound on how far the objective is from that of the full kernel
        problem. It holds for any solver, loads all rows, and takes time quadratic in them.
        """
        model, probe = self._fitted().machine, clone(self)
        with fitting(probe):
            data = inputs.training_data(probe, X, y, sample_weight)
            same_shape = (data.n_rows, data.n_features) == (self.n_rows_, self.n_features_in_)
            if not (same_shape and np.array_equal(data.strata, self.classes_)):
                raise ValueError("certificate needs the rows that the model was fitted on.")
            data = inputs.with_class_weight(data, self.class_weight)
            problem = self._problem(data)
            certificate = certify(
                data,
                model,
                problem,
                plan(data, model.kernel, problem, self.step_size, self.epoch_length),
                diameter=self.diameter,
                solver=self.solver,
                random_snapshot=self.snapshot == "random",
            )
            if duality_gap:
                certificate["duality"] = data.rows.apply(
                    partial(duality.duality_gap, model=model, problem=problem)
                )
        return certificate

    def diameter_for(self, error: float, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The largest ``diameter`` whose approximation-error bound on these rows is ``error``."""
        if not error > 0:
            raise ValueError(f"error must be positive, not {error}.")
        probe = clone(self)
        with fitting(probe) as progress:
            data = inputs.training_data(probe, X, y, sample_weight)
            kernel, problem = self.settings_for(data, progress).kernel, self._problem(data)
            schedule = plan(
                inputs.with_class_weight(data, self.class_weight), kernel, problem, None, None
            )
        return largest_diameter(kernel, schedule, problem.loss.smooth, error)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
