"""The base classes of predictors with a target: ``partial_fit``, classifiers and regressors."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from corelet._types import Array, Matrix, warn
from corelet.core.kernels.batches import interval_rows
from corelet.core.rows import Dataset
from corelet.core.rows.dataset import as_floats, as_targets
from corelet.data.inputs import arrays, raw
from corelet.data.kept_rows import (
    KeptRows,
    core_points_as_rows,
    count_categories,
    join_with_kept,
    keep_rows,
    one_class_so_far,
    with_new_levels,
)
from corelet.data.structure import by_copies
from corelet.data.tables.table_encoding import TableEncoding
from corelet.estimators.base import draw_seed, fitting
from corelet.estimators.inspection.reference import updated_histograms
from corelet.estimators.predictor import Predictor
from corelet.model import Quantities


class Updatable(Predictor):
    """A predictor with a target, which can go on learning."""

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Fit a batch of rows together with a weighted sample of the earlier ones.

        That sample, ``kept_rows_``, is of real rows, and is saved with the model.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The new rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The class labels, or a regressor's targets.
        classes : array-like of shape (n_classes,), default=None
            Labels that are yet to come. New ones may also come unannounced. A regressor takes None.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. By default all rows weigh the same.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with fitting(self):
            kept = vars(self).get("kept_rows_")
            if not kept:
                kept = core_points_as_rows(self) if "model_" in vars(self) else None
            if not is_classifier(self) and classes is not None:
                raise ValueError("A regressor has no classes. Give weights as sample_weight=...")
            old_format = None if kept is None else self._input_format()
            kept, X = self._take_batch(kept, X)
            batch = _as_kept(X, y, sample_weight, is_classifier(self))
            data = join_with_kept(kept, batch, classes)
            if kept is not None and old_format is not None:
                encodings = old_format.encoding, self._input_format().encoding
                histograms = updated_histograms(self.model_, kept, data, *encodings)
                data = replace(data, histograms=histograms)
            self._learn_from(data)
            if isinstance(output := self.model_.output, Quantities):
                # As after fit, predictions take the shape of y.
                output = replace(output, is_flat=arrays.n_axes(y) == 1)
                self.model_ = replace(self.model_, output=output)
        return self

    def _take_batch(self, kept: KeptRows | None, X: Any) -> tuple[KeptRows | None, Matrix]:
        """The kept rows and the batch's features, both with any new categories of the batch."""
        if "input_format_" not in vars(self):
            return kept, arrays.batch_matrix(self, X, reset=kept is None)
        encoding = self.input_format_.encoding
        if kept is not None and isinstance(encoding, TableEncoding):
            if self.input_format_.label is None:  # A file's columns were left out on purpose.
                raw.warn_of_late_columns(X, encoding)
            counts = count_categories(encoding, self.input_format_.table(X))
            encoding, kept = with_new_levels(encoding, counts, kept)
            self.input_format_ = replace(self.input_format_, encoding=encoding)
        return kept, self.input_format_.features(X, warn)

    def _learn_from(self, data: Dataset) -> None:
        """Fit these encoded rows anew, and keep a sample of them."""
        names = vars(self).get("feature_names_in_")
        data = replace(data, source_format=data.source_format or vars(self).get("input_format_"))
        if len(data.strata) > 1 and np.count_nonzero(data.counts) == 1:
            self.model_ = one_class_so_far(data)
            self.classes_, self.n_rows_ = data.strata, data.n_rows
            self.history_: dict[str, Array] = {}
            self._take_format_of(data)
        else:
            self.__dict__.pop("model_", None)  # Its features or classes may be fewer.
            self.fit(data, groups=by_copies(data))  # A batch may repeat the kept rows.
        if names is not None:
            self.feature_names_in_ = names
        self.kept_rows_ = keep_rows(data, self.model_, draw_seed(self.random_state))


def _as_kept(X: Matrix, y: Any, sample_weight: Any, has_classes: bool) -> KeptRows:
    """Check a batch, and give it the form of the kept rows."""
    check_consistent_length(X, y)
    weight = arrays.row_weights(sample_weight, np.empty(X.shape[0]))
    if not has_classes:
        return KeptRows(as_floats(X), as_targets(y), weight, None)
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    labels, class_indices = np.unique(y, return_inverse=True)
    return KeptRows(as_floats(X), class_indices, weight, labels)


def offers_probabilities(classifier: Any) -> bool:
    """An automatic classifier, which has no ``probability`` parameter, always does."""
    is_asked_for = getattr(classifier, "probability", True) not in (False, "deprecated")
    return is_asked_for or classifier.threshold is not None


class Classifier(ClassifierMixin, Updatable):
    """A predictor of classes."""

    def decision_function(self, X: Any) -> Any:
        """Score each row for each class.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows, in the form that ``fit`` took. A Dask collection gives a lazy result.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Two classes have one score, which is positive for ``classes_[1]``.
        """
        return self._respond(X, self._fitted().classes.decisions)

    @available_if(offers_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Predict calibrated probabilities of the classes.

        A kernel machine offers this only with ``probability=True`` or a ``threshold``.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows, in the form that ``fit`` took. A Dask collection gives a lazy result.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``. Without a threshold, the predicted class has the largest.
        """
        if self._fitted().classes.inverse_temperature is None:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        return self._respond(X, self.model_.classes.probabilities)

    @property
    def threshold_(self) -> float | None:
        """The probability above which the second class is chosen.

        Returns
        -------
        threshold_ : float or None
            The given or tuned threshold, or None if ``threshold`` was not set.
        """
        return self._fitted().classes.threshold

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows, in the form that ``fit`` took.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. By default all rows weigh the same.

        Returns
        -------
        score : float
            The weighted share of rows that are classified correctly.
        """
        arguments = arrays.predictions_beside(self.predict, X, y, sample_weight)
        return float(accuracy_score(**arguments))


class Regressor(RegressorMixin, Updatable):
    """A predictor of numeric targets."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Predict a conformal interval for each row's target.

        ``CoresetSVR`` needs ``intervals=True``, and its intervals are all equally wide.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows, in the form that ``fit`` took. A Dask collection gives a lazy result.
        coverage : float, default=0.9
            The least probability that a new row's target lies in its interval. It holds on
            average over all rows, and not for each one.

        Returns
        -------
        lower : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The lower bounds.
        upper : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The upper bounds.
        """
        model = self._fitted()
        if not arrays.is_dask(X):
            return interval_rows(model, self._monitored_features(X), coverage, self.n_jobs)
        from corelet.core.rows import cluster

        def stacked_bounds(rows: Any) -> Array:
            return np.stack(self.predict_interval(rows, coverage), -1)

        # Dask needs an empty result of the right shape and type, which one dummy row reveals.
        dummy_row = np.zeros((1, self._input_format().encoding.n_features))
        empty_result = np.stack(interval_rows(model, dummy_row, coverage, 1), -1)[:0]
        bounds = cluster.map_rows(stacked_bounds, X, empty_result)
        return bounds[..., 0], bounds[..., 1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows, in the form that ``fit`` took.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. By default all rows weigh the same.

        Returns
        -------
        score : float
            R², averaged over the targets. It is 1 for perfect predictions and 0 for the mean.
        """
        arguments = arrays.predictions_beside(self.predict, X, y, sample_weight)
        return float(r2_score(**arguments))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
