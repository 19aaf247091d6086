"""The two estimators that take a raw table and choose everything themselves."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions

from corelet import policy
from corelet._compat import public
from corelet._types import Array, Matrix
from corelet.estimators import inputs, raw
from corelet.estimators.base import COMMON_CONSTRAINTS, COUNT, draw_seed, fitting
from corelet.estimators.explaining import column_groups, importances, typical_row
from corelet.estimators.input_format import InputFormat, labels_of
from corelet.estimators.predictor import Classifier, Regressor, Updatable
from corelet.estimators.scoring import (
    SCORING,
    THRESHOLD,
    class_measure,
    number_measure,
    with_threshold,
)
from corelet.estimators.updating import KeptRows, with_new_levels
from corelet.kernels import Kernel
from corelet.kernels.device import check_device_name, find_device
from corelet.model import Cells, Classes, Model, Pairs, Quantities
from corelet.model.parts import leaves
from corelet.problem import Problem, losses
from corelet.problem.comparing import mean_gain
from corelet.problem.tasks import Classification, Regression, Supervised
from corelet.rows import Block, Dataset, seeds
from corelet.rows.memory import format_size, memory_budget, parse_size
from corelet.tables.encoding import TableEncoding
from corelet.training.automatic import Aim, Chosen, train_automatic
from corelet.training.settings import Settings

_CONSTRAINTS: dict[str, list[Any]] = {
    **COMMON_CONSTRAINTS,
    "max_size": [COUNT, str, None],
    "scoring": SCORING,
    "image_shape": [tuple, list, None],
    "device": [str, None],
}
# A model that is still too large is fitted again in this share of the room.
_SHRINKING = 0.85


def _warn_of_a_guess(held: Block, task: Supervised) -> None:
    """``held`` has the model's scores in ``X``."""
    usual = np.tile(task.best_constant(held.y, held.weight), (len(held), 1))
    losses = (task.likelihood(scores, held.y)[0] for scores in (usual, held.X))
    gain, noise = mean_gain(next(losses), next(losses), held.weight)
    if len(held) > policy.LEAST_JUDGED_ROWS and gain <= policy.GUESS_DEVIATIONS * noise:
        warnings.warn(
            "On held-out rows the model is no better than always giving the commonest class, or "
            "the mean. It needs more rows, or other columns.",
            stacklevel=3,
        )


class Automatic(Updatable):
    """Encodes a table if it is given one, and lets held-out rows choose the machine."""

    @abstractmethod
    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, Aim]:
        """The rows as the solvers take them, and the task."""

    @abstractmethod
    def _model(self, chosen: Chosen) -> Model: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit rows ``X``: a raw data frame, an array, a sparse matrix or a Dask collection."""
        with fitting(self) as progress:
            self.__dict__.pop("kept_rows_", None)
            self.__dict__.pop("input_format_", None)
            expected, features, y, sample_weight = raw.encoded(X, y, sample_weight)
            data, aim = self._prepare(features, y, sample_weight)
            self.n_rows_ = data.n_rows
            if expected is not None:
                self.input_format_ = replace(expected, labels=labels_of(self))
                raw.describe_input(self)
            source = expected or data.source_format or self._input_format()
            if self.device not in (None, "cpu"):
                check_device_name(self.device)
                find_device(self.device)
            settings = Settings(
                Kernel(),
                Problem(losses.squared_hinge(), 1.0, aim.task),
                memory_budget(self.max_memory),
                seed=draw_seed(self.random_state),
                device=None if self.device == "cpu" else self.device,
                progress=progress,
            )
            if data.n_rows <= policy.SMALL_TABLE_ROWS:
                data = data.merged()
            aim = replace(aim, image_shape=raw.picture_shape(self.image_shape, source))
            _warn_of_a_guess(self._fit_within_size(data, settings, aim, source).held, aim.task)
        return self

    def _fit_within_size(
        self, data: Dataset, settings: Settings, aim: Aim, source: InputFormat
    ) -> Chosen:
        from corelet.estimators.storage import file_size, format_size_of  # It imports this.

        limit = np.inf if self.max_size is None else parse_size(self.max_size, "`max_size`")
        room = limit if self.max_size is None else limit - format_size_of(source)
        sample = data.rows.sample(
            np.full(len(data.strata), 400 / data.n_rows), seeds.PROBE
        ).collect()
        while True:
            chosen = train_automatic(data, settings, replace(aim, room=room))
            self.model_ = self._model(chosen)
            self.history_ = {name: np.array(column) for name, column in chosen.history.items()}
            shares = importances(self.model_, column_groups(source)[1], sample.X)
            self.importances_ = shares.astype(np.float16).astype(float)
            if self.max_size is None or (size := file_size(self, source)) <= limit:
                return chosen
            if room <= 0:
                raise ValueError(
                    f"`max_size` is {format_size(limit)}, and the smallest model of these columns "
                    f"takes {size:,} bytes. Raise it, or drop columns of text or of many "
                    "categories."
                )
            room = (
                min(_SHRINKING * room, room - (size - limit))
                if room > 2 * policy.MAP_OVERHEAD_BYTES
                else 0
            )

    def importances_for(self, expected: InputFormat) -> Array:
        if "importances_" not in vars(self):  # It has seen one class so far, or is not fitted.
            return super().importances_for(expected)
        return np.asarray(self.importances_ / (self.importances_.sum() or 1))

    def _features(self, X: Any) -> Matrix:
        if "input_format_" in vars(self):
            return self.input_format_.features(X, partial(warnings.warn, stacklevel=4))
        rows = super()._features(X)
        if (
            isinstance(rows, np.ndarray) and np.isnan(rows).any()
        ):  # Training had no gaps to learn from.
            rows = np.where(np.isnan(rows), typical_row(self.model_.machine, rows.shape[1]), rows)
        return rows

    def _take_batch(self, kept: KeptRows | None, X: Any) -> tuple[KeptRows | None, Matrix]:
        if kept is None and (expected := raw.fit_format(X)) is not None:
            self.input_format_ = expected
            raw.describe_input(self)
        if "input_format_" not in vars(self):
            return super()._take_batch(kept, X) if kept is None else (kept, self._features(X))
        if kept is not None and isinstance(encoding := self.input_format_.encoding, TableEncoding):
            raw.warn_of_late_columns(X, encoding)
            encoding, kept = with_new_levels(
                encoding, raw.category_values(X, self.input_format_), kept
            )
            self.input_format_ = replace(self.input_format_, encoding=encoding)
        return kept, self._features(X)

    def learn_from(self, data: Dataset) -> None:
        super().learn_from(
            replace(data, source_format=vars(self).get("input_format_") or data.source_format)
        )

    @property
    def split_(self) -> str | None:
        """ "cells" or "pairs" if a part of the model is split so."""
        kinds = {type(leaf) for leaf in leaves(self._fitted().machine)}
        return "cells" if Cells in kinds else "pairs" if Pairs in kinds else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@public
class CoresetClassifier(Classifier, Automatic):
    """A classifier of raw tables, text and pictures, with nothing to tune.

    It learns a curve for each column and a linear map together with a few core points, and adds
    more points only where held-out rows say that they pay.

    Parameters
    ----------
    max_size : int or str, default=None
        The most that the saved model may take, such as "32kB".
    scoring : str or callable, default=None
        A scikit-learn scorer that decides among the candidates. By default, log loss.
    threshold : float or scorer, default=None
        For two classes, the probability above which the second is chosen; or a scorer, such as
        "f1", to tune that for.
    class_weight : dict or "balanced", default=None
    image_shape : tuple, default=None
        (height, width) or (height, width, colours), if each row is a picture.
    max_memory, device, random_state, n_jobs, verbose
        As for :class:`CoresetSVC`. The device serves the plain machine of wide rows only.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
    core_points_ : ndarray
        The points, as encoded rows. ``explain`` gives them in the table's own units.
    history_ : dict of ndarray
        For each "candidate": its "n_core", its held-out "accuracy" and "merit", and its "weight" in
        the model, which is 0 if it was not chosen.
    classes_, threshold_

    References
    ----------
    docs/automatic.md describes the stages.

    Examples
    --------
    >>> import polars as pl
    >>> from corelet import CoresetClassifier
    >>> table = pl.DataFrame({"age": [20, 30, 60, 70] * 10, "city": ["Oslo", "Rome"] * 20})
    >>> model = CoresetClassifier(random_state=0).fit(table, ["no", "no", "yes", "yes"] * 10)
    >>> model.predict(pl.DataFrame({"age": [65], "city": ["Rome"]})).tolist()
    ['yes']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_CONSTRAINTS,
        "threshold": THRESHOLD,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        max_size: int | str | None = None,
        *,
        scoring: Any = None,
        threshold: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        image_shape: tuple[int, ...] | None = None,
        max_memory: int | str | None = None,
        device: str | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.max_size = max_size
        self.scoring = scoring
        self.threshold = threshold
        self.class_weight = class_weight
        self.image_shape = image_shape
        self.max_memory = max_memory
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, Aim]:
        data = inputs.training_data(self, X, y, sample_weight)
        if self.threshold is not None:  # Its errors are better met before the work.
            with_threshold(Classes(data.strata), 0.5, None)
        weighted = inputs.with_class_weight(data, self.class_weight)
        self._unweighting = data.weights / np.where(weighted.weights > 0, weighted.weights, 1)
        measure = self.scoring and class_measure(self.scoring, data.strata)
        return weighted, Aim(Classification(len(data.strata)), measure)

    def _model(self, chosen: Chosen) -> Model:
        held = replace(chosen.held, weight=chosen.held.weight * self._unweighting[chosen.held.y])
        return Model(
            chosen.machine, with_threshold(Classes(self.classes_, 1.0), self.threshold, held)
        )


@public
class CoresetRegressor(Regressor, Automatic):
    """A regressor of raw tables, text and pictures, with nothing to tune.

    Its parameters and attributes are those of :class:`CoresetClassifier`, with squared error in
    place of log loss and R² in place of accuracy. ``predict_interval`` uses the errors of the rows
    that chose the model, so it covers as stated only approximately.

    Examples
    --------
    >>> import numpy as np
    >>> from corelet import CoresetRegressor
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> CoresetRegressor(random_state=0).fit(X, 10 * np.sin(X[:, 0])).predict([[1.6]]).round()
    array([10.])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = _CONSTRAINTS

    def __init__(
        self,
        max_size: int | str | None = None,
        *,
        scoring: Any = None,
        image_shape: tuple[int, ...] | None = None,
        max_memory: int | str | None = None,
        device: str | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.max_size = max_size
        self.scoring = scoring
        self.image_shape = image_shape
        self.max_memory = max_memory
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, Aim]:
        data = inputs.numeric_data(self, X, y, sample_weight)
        data, self._scale, self._offset = inputs.standardised_targets(data)
        self._is_flat = len(self._offset) == 1 if y is None else inputs.n_axes(y) == 1
        measure = self.scoring and number_measure(self.scoring, self._scale, self._offset)
        return data, Aim(Regression(len(self._offset)), measure)

    def _model(self, chosen: Chosen) -> Model:
        output = Quantities(self._is_flat).calibrated(self._scale * (chosen.held.X - chosen.held.y))
        return Model(chosen.machine.rescaled(self._scale, self._offset, "float64"), output)
