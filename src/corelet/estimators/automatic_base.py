"""What the automatic models share: they encode raw rows, and decide how to hold some out."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector

from corelet import limits
from corelet._types import Array, Matrix, Progress, warn
from corelet.core.kernels.device import check_device_name, find_device
from corelet.core.problem.tasks import Supervised
from corelet.core.rows import Dataset
from corelet.core.rows.memory import memory_budget
from corelet.core.settings import FitSettings
from corelet.core.validation import Validation
from corelet.data import structure
from corelet.data.inputs import raw
from corelet.data.inputs.constraints import constrained_columns
from corelet.data.inputs.folds import validation_for, with_splits
from corelet.data.inputs.format import InputFormat
from corelet.data.signals.encoding import SignalEncoding
from corelet.estimators.base import draw_seed
from corelet.estimators.inspection.signal_words import describe_features
from corelet.estimators.predictor import Predictor
from corelet.model import Cells, Pairs
from corelet.model.parts import leaves

# The most splits of a splitter that an automatic model uses, since each costs a fit.
MOST_SPLITS = 10


class Automatic(Predictor):
    """An estimator that encodes a raw table, and lets held-out rows choose its model."""

    @abstractmethod
    def _search(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Callable[[Dataset], None]:
        """Fit, and return a function that refits the chosen model to more rows."""

    def _encode(self, X: Any) -> tuple[Any, InputFormat | None]:
        """The features of raw rows, and their format unless they needed no encoding."""
        self.__dict__.pop("input_format_", None)
        if isinstance(X, np.ndarray) and X.ndim == 2:
            limits.require_within(X.shape[1], limits.MAX_FEATURES, "Features in a dense array")
        raw_format = self._raw_format(X, judges_counters=True)
        return raw.encode(X, raw_format) if raw_format else X, raw_format

    def _plan(
        self, data: Dataset, raw_format: InputFormat | None, X: Any, y: Any, groups: Any
    ) -> tuple[Dataset, InputFormat, Validation]:
        """Take the format of the encoded rows, and decide how to hold some of them out."""
        self.n_rows_ = data.n_rows
        self._take_format_of(replace(data, source_format=raw_format or data.source_format))
        input_format = vars(self).get("input_format_") or InputFormat.unchanged(self)
        validation = validation_for(data, groups, self.cv)
        validation = with_splits(validation, self.cv, (X, y, groups), MOST_SPLITS)
        if isinstance(groups, Validation):  # The caller has already examined the rows.
            return data, input_format, validation
        is_picture = raw.picture_shape(getattr(self, "image_shape", None), input_format) is not None
        is_table = not is_picture and input_format.window_shape is None
        return self._examine(
            data, input_format, validation, is_table and not isinstance(X, Dataset)
        )

    def _facts(self, validation: Validation, n_folds: int) -> dict[str, str]:
        """How the model was made, for a report."""
        seed = self.random_state if isinstance(self.random_state, Integral) else "not fixed"
        return {"Validation": validation.described(n_folds), "Seed": str(seed)}

    def _raw_format(self, X: Any, judges_counters: bool = False) -> InputFormat | None:
        """How to encode the rows, or None if they need no encoding."""
        if not self.signal or isinstance(X, Dataset):
            return raw.fit_format(X, judges_counters)
        for name in ("image_shape", "monotonic_cst"):
            if getattr(self, name, None) is not None:
                raise ValueError(f"`{name}` does not apply to a `signal`.")
        return raw.signal_format(X)

    def _examine(
        self,
        data: Dataset,
        input_format: InputFormat,
        validation: Validation,
        may_drop_columns: bool,
    ) -> tuple[Dataset, InputFormat, Validation]:
        """Drop useless row counters, and hold out rows by their time or groups if they show any."""
        sample = structure.OrderedSample.of(data, input_format.encoding)
        counters = structure.Counters([])
        if may_drop_columns:
            constraints = getattr(self, "monotonic_cst", None)
            constrained = set(constrained_columns(constraints, input_format))
            counters = structure.judge_counters(sample, not is_outlier_detector(self), constrained)
        if counters.useless:
            data, encoding = structure.without_counters(
                data, input_format.encoding, counters.useless, warn
            )
            input_format = replace(input_format, encoding=encoding)
            self._take_format(input_format)
            sample = structure.OrderedSample.of(data, encoding)

        if not validation.is_random:
            return data, input_format, validation
        if counters.clock:
            detected = structure.by_clock(data, counters, warn)
        else:
            detected = structure.by_structure(data, sample, warn)
        return data, input_format, replace(detected, n_folds=validation.n_folds)

    def _settings(
        self, task: Supervised, validation: Validation, progress: Progress
    ) -> FitSettings:
        device: Any = getattr(self, "device", None)
        if device not in (None, "cpu"):
            check_device_name(device)
            find_device(device)
        return FitSettings(
            task,
            memory_budget(self.max_memory),
            seed=draw_seed(self.random_state),
            device=None if device == "cpu" else device,
            progress=progress,
            validation=validation,
        )

    def _input_format(self) -> InputFormat:
        input_format = super()._input_format()
        if "input_format_" in vars(self):
            return input_format
        return input_format.filled_by(self.model_)

    def _importances_for(self, input_format: InputFormat) -> Array:
        if "importances_" not in vars(self):  # It has seen one class so far, or is not fitted.
            return super()._importances_for(input_format)
        return np.asarray(self.importances_ / (self.importances_.sum() or 1))

    def _features(self, X: Any) -> Matrix:
        features = super()._features(X)
        model = vars(self).get("model_")
        if "input_format_" in vars(self) or model is None:
            return features
        # A plain array needs its missing values filled, and for a chip its values rounded.
        has_missing = isinstance(features, np.ndarray) and not np.isfinite(features).all()
        if not (has_missing or model.chip):
            return features
        return self._input_format().as_read_by(model).matrix_features(features, warn)

    @property
    def split_(self) -> str | None:
        """How a part of the fitted model is split, if any is.

        Returns
        -------
        split_ : {"cells", "pairs"} or None
            Into cells of the space, into pairs of classes, or not at all.
        """
        leaf_types = {type(leaf) for leaf in leaves(self._fitted().machine)}
        if Cells in leaf_types:
            return "cells"
        return "pairs" if Pairs in leaf_types else None

    @property
    def signal_features_(self) -> list[str]:
        """What a model of signals computes of a window.

        Returns
        -------
        signal_features_ : list of str
            Each feature in words.
        """
        bank, encoding = self._fitted().bank, self._input_format().encoding
        if bank is None or not isinstance(encoding, SignalEncoding):
            raise AttributeError("Only a model with signal=True has signal_features_.")
        return describe_features(bank, encoding)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
