"""Raw input for the automatic estimators: tables of any columns, arrays with gaps, and pictures."""

import math
import warnings
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from corelet import policy
from corelet._types import Array, ignore
from corelet.estimators import inputs
from corelet.estimators.input_format import InputFormat
from corelet.estimators.updating import count_categories
from corelet.rows import Dataset
from corelet.tables.encoding import MatrixEncoding, TableEncoding
from corelet.tables.vocabulary import Vocabulary, quote_some

# A Dask frame's columns are judged on about this many rows.
_SAMPLE_ROWS = 100_000


def _is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def fit_format(X: Any) -> InputFormat | None:
    """How to encode this input; None for a plain matrix of numbers, which needs nothing."""
    if isinstance(X, Dataset) or sparse.issparse(X):
        return None
    if not _is_frame(X):
        return None if inputs.is_dask(X) else _array_format(np.asarray(X))
    if inputs.is_dask(X):
        X = X.sample(frac=min(_SAMPLE_ROWS / max(len(X), 1), 1), random_state=0).compute()
    return _table_format(X)


def _array_format(rows: Array) -> InputFormat | None:
    if rows.dtype.kind in "OU" and rows.ndim == 2:
        return _table_format(rows) if any(isinstance(cell, str) for cell in rows.flat) else None
    if rows.dtype.kind not in "biuf" or rows.ndim < 2 or not rows.size:
        return None
    if rows.ndim > 2:
        offset, scale = np.zeros(rows[0].size), np.ones(rows[0].size)
    elif np.isnan(rows).any():
        return _table_format(rows)
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            sample = rows[:: -(-len(rows) // 1000)].astype(float)
            offset, scale = sample.mean(axis=0), sample.std(axis=0)
        if not (np.abs(offset) > policy.FAR_OFFSET * scale)[scale > 0].any():
            return None
        scale[scale == 0] = 1
    encoding = MatrixEncoding(offset, scale, rows.shape[1:], rows.dtype.name)
    return InputFormat(encoding, Vocabulary(()))


def _table_format(X: Any) -> InputFormat:
    from corelet.estimators.table_encoder import TableEncoder

    encoder = TableEncoder(rich=True).fit(X)
    encoding, has_header = encoder.encoding_, hasattr(encoder, "feature_names_in_")
    if all(
        c.kind == "number" and max(abs(c.offset), abs(c.scale - 1)) < 0.5 for c in encoding.columns
    ):
        # A table that is scaled already gives the very model that its array would.
        columns = tuple(replace(column, offset=0.0, scale=1.0) for column in encoding.columns)
        encoding = replace(encoding, columns=columns, precision="float64")
    return InputFormat(encoding, Vocabulary(()), tuple(encoder.columns_), None, has_header)


def encoded(X: Any, y: Any, sample_weight: Any) -> tuple[InputFormat | None, Any, Any, Any]:
    """The format, and the arguments of a fit with the rows encoded by it."""
    if inputs.is_dask(X) and _is_frame(X):
        from corelet.rows import cluster

        X, y, sample_weight = cluster.together(X, y, sample_weight)
    if (expected := fit_format(X)) is None:
        return None, X, y, sample_weight
    if not inputs.is_dask(X):
        return (
            expected,
            expected.features(X, partial(warnings.warn, stacklevel=4)),
            y,
            sample_weight,
        )
    no_rows = np.empty((0, expected.encoding.n_features), expected.encoding.precision)
    no_rows = sparse.csr_matrix(no_rows) if expected.encoding.keeps_sparse else no_rows
    return (
        expected,
        cluster.map_rows(partial(expected.features, notify=ignore), X, no_rows),
        y,
        sample_weight,
    )


def describe_input(estimator: Any) -> None:
    """Record the raw input's width and names, in place of those of its features."""
    expected = estimator.input_format_
    estimator.n_features_in_ = len(expected.names) or expected.encoding.n_features
    vars(estimator).pop("feature_names_in_", None)
    if expected.names and expected.has_header:
        estimator.feature_names_in_ = np.array(expected.names, object)


def picture_shape(image_shape: Any, source: InputFormat) -> tuple[int, ...] | None:
    """The shape that was asked for, or the one that the rows came in if they are pictures."""
    encoding = source.encoding
    if image_shape is None:
        return (
            encoding.shape if isinstance(encoding, MatrixEncoding) and encoding.is_image else None
        )
    if len(image_shape) not in (2, 3) or math.prod(image_shape) != encoding.n_features:
        raise ValueError(
            f"image_shape must be (height, width) or (height, width, colours) of the rows' "
            f"{encoding.n_features:,} values, not {image_shape}."
        )
    return tuple(image_shape)


def warn_of_late_columns(X: Any, encoding: TableEncoding) -> None:
    """Name the columns that the first batch left out, and that this one would use."""
    if not _is_frame(X) or len(X.columns) <= len(used := encoding.groups()[0]):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The first batch has told of the rest.
        usable = _table_format(X).encoding
    assert isinstance(usable, TableEncoding)
    if late := [name for name in usable.groups()[0] if name not in used]:
        message = f"The first batch left out {quote_some(late)}, so it stays unused."
        warnings.warn(f"{message} To use it, start again from a larger batch.", stacklevel=4)


def category_values(X: Any, expected: InputFormat) -> dict[str, Counter[str]]:
    """How often each value occurs in each of a frame's columns of categories."""
    from corelet.tables.frames import as_frame

    assert isinstance(expected.encoding, TableEncoding)
    frame, has_header = as_frame(X)
    return count_categories(expected.encoding, expected.align(frame.to_dict(), has_header))
