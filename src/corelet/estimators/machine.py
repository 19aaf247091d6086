"""What the two kernel classifiers share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.metaestimators import available_if

from corelet._types import Array, Matrix, Progress
from corelet.calibration import fit_sharpness, probabilities
from corelet.estimators import inputs
from corelet.estimators.inputs import COUNT, NOT_NEGATIVE, POSITIVE
from corelet.kernels import KERNEL_NAMES, Expansion, Kernel
from corelet.kernels.device import find_device
from corelet.losses import Loss, decide
from corelet.rows import Dataset
from corelet.rows.memory import memory_budget
from corelet.solvers.objective import Problem
from corelet.solvers.svrg import plan
from corelet.theory import duality
from corelet.theory.coreset import certify, largest_diameter
from corelet.training import EXACT_ROWS, Settings, Trained, train


class KernelMachine(ClassifierMixin, BaseEstimator, ABC):
    """A kernel classifier on a core set. Subclasses supply the loss."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **inputs.COMMON_CONSTRAINTS,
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

    @abstractmethod
    def _loss(self) -> Loss:
        """The loss that the parameters describe."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose core points for the rows ``X`` with labels ``y``, and solve on them.

        ``X`` is an array, a memory map, a sparse matrix, a data frame or a Dask collection.
        """
        before = vars(self).copy()
        with inputs.fitting(self) as progress:
            data = inputs.training_data(self, X, y, sample_weight)
            inputs.warn_if_lopsided(data, getattr(self, "feature_names_in_", None))
            self._n_rows = data.n_rows
            if self.solver == "auto" and self.diameter is None and data.n_rows <= EXACT_ROWS:
                data = data.merged()
            settings = self._settings(data, progress)
            data = self._weighted(data)
            trained = train(data, settings, self._start(before))
            self._record(trained)
            self._sharpness = None
            if self.probability:
                self._sharpness = fit_sharpness(data, settings, trained.expansion)
        if not trained.converged:
            warnings.warn(
                f"The solver stopped at max_iter={self.max_iter} before reaching its tolerance. "
                "Raise max_iter or tol, lower C, or scale the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _validate_params(self) -> None:
        """Check each parameter, and those that exclude each other."""
        super()._validate_params()
        if self.diameter is not None and self.n_core != "auto":
            raise ValueError("Set n_core or diameter, not both.")
        if self.diameter is not None and self.refine:
            raise ValueError("refine moves the core points, which would break diameter's coverage.")
        if self.device not in (None, "cpu"):
            find_device(self.device)
            if self.solver == "csvrg":
                raise ValueError(
                    "solver='csvrg' visits one row at a time, so it runs on the CPU only."
                )

    def _settings(self, data: Dataset, progress: Progress) -> Settings:
        if self.solver == "csvrg" and not data.rows.is_local:
            raise ValueError(
                "solver='csvrg' visits one row at a time, which a cluster cannot share. "
                "Use solver='auto'."
            )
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
            seed=inputs.draw_seed(self.random_state),
            device=None if self.device == "cpu" else self.device,
            progress=progress,
        )

    def _problem(self, data: Dataset) -> Problem:
        return Problem(self._loss(), float(self.C), len(data.classes), bool(self.fit_intercept))

    def _weighted(self, data: Dataset) -> Dataset:
        """The rows with ``class_weight`` applied."""
        if self.class_weight is None:
            return data
        if self.class_weight == "balanced":
            totals = data.class_weights
            return data.reweighted(totals[totals > 0].mean() / np.where(totals > 0, totals, 1))
        labels = data.classes.tolist()
        unknown = [label for label in self.class_weight if label not in labels]
        # A fold may lack a class, so extra keys are wrong only if some class has none.
        if unknown and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        factors = np.array([self.class_weight.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("class_weight must be finite and not negative.")
        data = data.reweighted(factors)
        inputs.require_two_classes(data)
        return data

    def _start(self, before: dict[str, Any]) -> Expansion | None:
        if not self.warm_start or "_expansion" not in before:
            return None
        if before["n_features_in_"] != self.n_features_in_ or not np.array_equal(
            before["classes_"], self.classes_
        ):
            raise ValueError("warm_start needs the same features and classes as the last fit.")
        if self.n_core == "auto" and self._n_rows > 2 * before["_n_rows"]:
            return None  # A size that suited far fewer rows must be chosen again.
        start: Expansion = before["_expansion"]
        return start

    def _record(self, trained: Trained) -> None:
        self._expansion = trained.expansion
        self.n_iter_ = len(trained.objectives)
        self.history_ = {
            "objective": np.array(trained.objectives),
            "stage_n_core": np.array([stage.n_points for stage in trained.stages], int),
            "stage_accuracy": np.array([1 - stage.error for stage in trained.stages]),
        }

    @property
    def core_points_(self) -> Matrix:
        """The core points, shape (m, d)."""
        return self._fitted().points

    @property
    def dual_coef_(self) -> Array:
        """Each head's coefficients, shape (1, m) for two classes and (classes, m) for more."""
        return self._fitted().coef[:, :-1]

    @property
    def intercept_(self) -> Array:
        """Each head's intercept."""
        return self._fitted().coef[:, -1]

    @property
    def gamma_(self) -> float:
        """The kernel's gamma as a number."""
        return self._fitted().kernel.gamma

    def _fitted(self) -> Expansion:
        if "_expansion" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._expansion

    def _respond(self, X: Any, finish: Callable[[Array], Array]) -> Any:
        """Score the rows block by block, and turn the scores into an answer."""
        model = self._fitted()
        return inputs.answer(self, X, model.scores, finish, np.zeros((0, len(model.coef))))

    def decision_function(self, X: Any) -> Any:
        """Scores of shape (n,) for two classes, positive for ``classes_[1]``, else (n, classes)."""
        return self._respond(X, _flatten)

    def predict(self, X: Any) -> Any:
        """The class of each row."""
        self._fitted()
        return self._respond(X, partial(_labels, classes=self.classes_))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Any:
        """Calibrated probabilities, whose largest is always the predicted class's."""
        self._fitted()
        if self._sharpness is None:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._respond(X, partial(probabilities, sharpness=self._sharpness))

    def certificate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, duality_gap: bool = False
    ) -> dict[str, Any]:
        """Coreset SVRG's constants and guarantees for this model, given its training rows.

        With ``duality_gap``, also a bound on how far the objective is from that of the full kernel
        problem. It holds for any solver, loads all rows, and takes time quadratic in them.
        """
        model, probe = self._fitted(), clone(self)
        with inputs.fitting(probe):
            data = inputs.training_data(probe, X, y, sample_weight)
            same_shape = (data.n_rows, data.n_features) == (self._n_rows, self.n_features_in_)
            if not (same_shape and np.array_equal(data.classes, self.classes_)):
                raise ValueError("certificate needs the rows that the model was fitted on.")
            data, problem = self._weighted(data), self._problem(data)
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
        with inputs.fitting(probe) as progress:
            data = inputs.training_data(probe, X, y, sample_weight)
            kernel, problem = self._settings(data, progress).kernel, self._problem(data)
            schedule = plan(self._weighted(data), kernel, problem, None, None)
        return largest_diameter(kernel, schedule, problem.loss.smooth, error)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _flatten(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _labels(scores: Array, classes: Array) -> Array:
    return np.asarray(classes[decide(scores)])
