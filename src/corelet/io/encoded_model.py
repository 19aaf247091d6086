"""A classifier together with the encoding of its input."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from scipy import sparse

from corelet._types import Array, Matrix
from corelet.estimators.inputs import by_blocks
from corelet.estimators.machine import KernelMachine
from corelet.io.batch import Batch
from corelet.io.columns import Number
from corelet.io.encoding import Encoding, MatrixEncoding, TableEncoding
from corelet.io.readers.matrices import label_series
from corelet.io.readers.tables import table_batch
from corelet.io.values import Style, detect_style
from corelet.io.vocabulary import Vocabulary
from corelet.losses import decide


@dataclass(frozen=True)
class EncodedModel:
    """What ``corelet train`` saves: it takes rows as the training file had them.

    The classifier's fitted attributes, such as ``core_points_``, can be read from it directly.
    """

    classifier: KernelMachine
    encoding: Encoding
    labels: Vocabulary

    @classmethod
    def around(cls, classifier: KernelMachine) -> "EncodedModel":
        """A classifier fitted in Python, whose input passes through unchanged."""
        width, names = classifier.n_features_in_, getattr(classifier, "feature_names_in_", None)
        encoding: Encoding = MatrixEncoding(
            np.zeros(width), np.ones(width), (width,), "float64", precision="float64"
        )
        if names is not None:
            columns = tuple(Number(str(name), 0.0, 1.0, np.nan, None) for name in names)
            encoding = TableEncoding(
                columns, tuple(map(str, names)), None, True, Style(), precision="float64"
            )
        return cls(classifier, encoding, Vocabulary(tuple(label_series(classifier.classes_))))

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.classifier, name)
        raise AttributeError(f"EncodedModel has no attribute {name!r}")

    def transform(self, X: Any) -> Matrix:
        """The classifier's features for a data frame, an array or a sparse matrix."""
        return self.encoding.encode(
            _as_batch(X), lambda notice: warnings.warn(notice, stacklevel=4)
        )

    def scores(self, features: Matrix) -> Array:
        """Each head's decision value, for rows that are already encoded."""
        return by_blocks(self.classifier._fitted().scores, features, self.classifier.n_jobs)

    def predict(self, X: Any) -> Array:
        """The class of each row, as the training file wrote it."""
        return np.asarray(self.classes_[decide(self.scores(self.transform(X)))])

    def decision_function(self, X: Any) -> Array:
        """The classifier's scores."""
        return np.asarray(self.classifier.decision_function(self.transform(X)))

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities, if the model was trained with ``--proba``."""
        if not self.classifier.probability:
            raise ValueError("This model has no probabilities. Train it with --proba.")
        return np.asarray(self.classifier.predict_proba(self.transform(X)))

    def score(self, X: Any, y: Any) -> float:
        """The share of the rows that it classifies right."""
        truth = self.labels.codes(label_series(np.asarray(y)))
        return float(np.mean(decide(self.scores(self.transform(X))) == truth))


def _as_batch(X: Any) -> Batch:
    if nw.dependencies.is_pandas_dataframe(X):
        if X.columns.has_duplicates:
            raise ValueError(f"The column {X.columns[X.columns.duplicated()][0]!r} occurs twice.")
        # pandas numbers the columns of a file without a header, and we name them by those numbers.
        names = [name if isinstance(name, str) else f"column_{name}" for name in X.columns]
        columns = [
            _from_pandas(X[old]).alias(name) for old, name in zip(X.columns, names, strict=True)
        ]
        batch = replace(
            table_batch(pl.DataFrame(columns)),
            has_header=list(X.columns) != list(range(len(names))),
        )
    elif isinstance(X, pl.LazyFrame):
        batch = table_batch(X.collect())
    elif nw.dependencies.is_into_dataframe(X):
        batch = table_batch(nw.from_native(X, eager_only=True).to_polars())
    elif sparse.issparse(X):
        return Batch(X=sparse.csr_matrix(X))
    elif (rows := np.asarray(X)).ndim < 2:
        raise ValueError(f"Expected a data frame or a 2D array of rows, not shape {rows.shape}.")
    elif rows.dtype.kind in "biuf":
        return Batch(X=rows.reshape(len(rows), -1))
    else:
        batch = Batch(pl.DataFrame(rows.astype(str).tolist(), orient="row"))
    assert batch.frame is not None
    return replace(batch, style=detect_style(batch.frame))


def _from_pandas(cells: Any) -> pl.Series:
    if cells.dtype != object or any(
        isinstance(cell, list | dict | np.ndarray) for cell in cells[:20]
    ):
        return pl.Series(cells)
    # A column of mixed objects has no Arrow type, so it goes as text.
    texts = [
        str(cell) if present else None for cell, present in zip(cells, cells.notna(), strict=True)
    ]
    return pl.Series(texts, dtype=pl.String)
