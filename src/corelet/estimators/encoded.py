"""An estimator together with the encoding of its input."""

import warnings
from functools import partial
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from corelet._compat import public
from corelet._types import Array, Matrix
from corelet.estimators.base import Estimator
from corelet.estimators.input_format import InputFormat, format_fields, read_format
from corelet.estimators.inputs import score_rows
from corelet.tables.columns import Style


@public
class EncodedModel(Estimator):
    """What ``load`` returns for a file from ``corelet train``: it takes rows as that file had them.

    The estimator's fitted attributes, such as ``core_points_``, can be read from it directly.
    """

    _stored: ClassVar[dict[str, Any]] = {"input_format": (format_fields, read_format)}

    def __init__(self, estimator: Any, input_format: InputFormat) -> None:
        self.estimator = estimator
        self.input_format = input_format

    @property
    def classifier(self) -> Any:
        """The estimator itself."""
        return self.estimator

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.estimator, name)
        raise AttributeError(f"EncodedModel has no attribute {name!r}")

    def transform(self, X: Any) -> Matrix:
        """The estimator's features for a data frame, an array or a sparse matrix."""
        expected, warn = self.input_format, partial(warnings.warn, stacklevel=2)
        if sparse.issparse(X):
            return expected.matrix_features(sparse.csr_matrix(X), warn)
        if not nw.dependencies.is_into_dataframe(X) and not hasattr(X, "collect"):
            if (X := np.asarray(X)).ndim < 2:
                raise ValueError(
                    f"Expected a data frame or a 2D array of rows, not shape {X.shape}."
                )
            if X.dtype.kind in "biuf":
                return expected.matrix_features(X.reshape(len(X), -1), warn)
        from corelet.tables.frames import as_frame

        frame, has_header = as_frame(X)
        table = expected.align(frame.to_dict(), has_header)
        return expected.table_features(
            table, expected.dialect_of(table, Style(), Style("."), None), warn
        )

    def scores(self, features: Matrix) -> Array:
        """Each head's score, for rows that are already encoded."""
        return score_rows(self.model_, features, self.estimator.n_jobs)

    def predict(self, X: Any) -> Array:
        """The class of each row, as the training file wrote it."""
        return np.asarray(self.estimator.predict(self.transform(X)))

    def decision_function(self, X: Any) -> Array:
        """The estimator's scores."""
        return np.asarray(self.estimator.decision_function(self.transform(X)))

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities, if the model was trained with them."""
        return np.asarray(self.model_.output.probabilities(self.scores(self.transform(X))))

    def score(self, X: Any, y: Any) -> float:
        """The share of the rows that it classifies right."""
        truth = self.input_format.labels.codes(np.ravel(y))
        return float(np.mean(self.model_.output.numbers(self.scores(self.transform(X))) == truth))
