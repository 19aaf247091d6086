"""Infer the format of raw input: tables of any columns, arrays with NaN, and pictures."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from corelet._types import Array, Notify, ignore, warn
from corelet.core.rows import Dataset
from corelet.data.inputs import arrays
from corelet.data.inputs.format import InputFormat
from corelet.data.policy import FAR_OFFSET
from corelet.data.signals.encoding import as_windows, fit_signal_encoding
from corelet.data.tables.columns import Number
from corelet.data.tables.matrix_encoding import MatrixEncoding
from corelet.data.tables.table_encoding import TableEncoding
from corelet.data.tables.vocabulary import Vocabulary, quote_some, resolve_column

# A Dask frame's columns are inferred from about this many rows.
_DASK_SAMPLE_ROWS = 100_000
# The quantiser of a signal on Dask is fitted on about this many values.
_DASK_SAMPLE_VALUES = 20_000_000
# An array's means and standard deviations are estimated from at most this many rows.
_ARRAY_SAMPLE_ROWS = 1000
# A column counts as standardised if its offset is within this of 0, and its scale within this of 1.
_STANDARDISED_TOLERANCE = 0.5


def _is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def fit_format(X: Any, judges_counters: bool = False) -> InputFormat | None:
    """How to encode this input, or None for a plain matrix of numbers, which needs nothing.

    With ``judges_counters``, columns that may be row numbers are kept, for the caller to judge.
    """
    if isinstance(X, Dataset) or sparse.issparse(X):
        return None
    if not _is_frame(X):
        return None if arrays.is_dask(X) else _array_format(np.asarray(X))
    frame = sample_frame(X) if arrays.is_dask(X) else X
    return _table_format(frame, judges_counters)


def signal_format(X: Any) -> InputFormat:
    """How to encode windows of shape (windows, channels, samples), or (windows, samples)."""
    if arrays.is_dask(X):
        X = X.to_dask_array(lengths=True) if _is_frame(X) else X.compute_chunk_sizes()
        X = X[:: math.ceil(max(X.size, 1) / _DASK_SAMPLE_VALUES)].compute()
    encoding = fit_signal_encoding(as_windows(X))
    n_channels, n_samples = encoding.shape
    if n_channels > n_samples:
        warn(
            f"The windows are read as {n_channels} channels of {n_samples} samples. If they are "
            f"{n_samples} channels of {n_channels} samples, pass X.transpose(0, 2, 1)."
        )
    return InputFormat(encoding, Vocabulary(()))


def sample_frame(X: Any) -> Any:
    """The rows of a Dask frame from which its columns are inferred."""
    fraction = min(_DASK_SAMPLE_ROWS / max(len(X), 1), 1)
    return X.sample(frac=fraction, random_state=0).compute()


def _array_format(X: Array) -> InputFormat | None:
    """The format of an array with text, NaN, pictures or large offsets. Others need none."""
    if X.dtype.kind in "OU" and X.ndim == 2:
        has_text = any(isinstance(cell, str) for cell in X.flat)
        return _table_format(X) if has_text else None
    if X.dtype.kind not in "biuf" or X.ndim < 2 or not X.size:
        return None
    if X.ndim > 2:  # Pictures are only flattened.
        offset, scale = np.zeros(X[0].size), np.ones(X[0].size)
    elif np.isnan(X).any():
        return _table_format(X)
    else:
        stride = math.ceil(len(X) / _ARRAY_SAMPLE_ROWS)
        with np.errstate(invalid="ignore", over="ignore"):
            sample = X[::stride].astype(float)
            offset, scale = sample.mean(axis=0), sample.std(axis=0)
        is_far_from_zero = (np.abs(offset) > FAR_OFFSET * scale) & (scale > 0)
        if not is_far_from_zero.any():
            return None
        scale[scale == 0] = 1
    encoding = MatrixEncoding(offset, scale, X.shape[1:], X.dtype.name)
    return InputFormat(encoding, Vocabulary(()))


def infer_format(
    X: Any, notify: Notify, drop: Sequence[str] = (), **hints: Any
) -> tuple[InputFormat, TableEncoding]:
    """Infer what each column of a table is. Returns the format, and the encoding in it.

    The keywords are the fields of ``Hints``, and the lists ``numeric`` and ``categorical``.
    """
    from corelet.data.tables.frames import as_frame
    from corelet.data.tables.inference import Hints, TableSample, fit_encoding, forced_kinds

    frame, has_header = as_frame(X)
    names = frame.columns
    kinds = forced_kinds(names, hints.pop("numeric", ()), hints.pop("categorical", ()))
    frame = frame.drop(resolve_column(name, names, "drop") for name in drop)
    sample = TableSample(frame.width)
    sample.add(frame, np.arange(frame.height))
    encoding = fit_encoding(sample.frame(), Hints(kinds, **hints), notify)
    return InputFormat(encoding, Vocabulary(()), tuple(names), has_header=has_header), encoding


def _warn_without_flags(notice: str) -> None:
    """Warn, with advice about the frame: an automatic estimator has no settings for columns."""
    notice = notice.replace("use `drop`", "drop it")
    notice = notice.replace("use `categorical`", "give it the type category")
    other_advice = r" Use `(numeric|categorical)` [^.]*\.|; else `categorical` confirms it"
    warn(re.sub(other_advice, "", notice))


def _table_format(X: Any, judges_counters: bool = False) -> InputFormat:
    input_format, encoding = infer_format(
        X, _warn_without_flags, rich=True, keeps_counters=judges_counters
    )
    numeric_columns = [column for column in encoding.columns if type(column) is Number]
    is_all_numeric = len(numeric_columns) == len(encoding.columns)
    if not is_all_numeric or not all(map(_is_standardised, numeric_columns)):
        return input_format
    # A table that is standardised already is left alone, and gives the same model as its array.
    unscaled = tuple(replace(column, offset=0.0, scale=1.0) for column in numeric_columns)
    return replace(input_format, encoding=replace(encoding, columns=unscaled, precision="float64"))


def _is_standardised(column: Number) -> bool:
    return max(abs(column.offset), abs(column.scale - 1)) < _STANDARDISED_TOLERANCE


def encode(X: Any, input_format: InputFormat) -> Any:
    """The features of raw rows. They are lazy if the rows are on Dask."""
    if not arrays.is_dask(X):
        return input_format.features(X, _warn_without_flags)
    from corelet.core.rows import cluster

    encoding = input_format.encoding
    no_rows = np.empty((0, encoding.n_features), encoding.precision)
    template = sparse.csr_matrix(no_rows) if encoding.keeps_sparse else no_rows
    return cluster.map_rows(partial(input_format.features, notify=ignore), X, template)


def picture_shape(image_shape: Any, input_format: InputFormat) -> tuple[int, ...] | None:
    """The shape that was asked for, or the one that the rows came in if they are pictures."""
    encoding = input_format.encoding
    if image_shape is None:
        if isinstance(encoding, MatrixEncoding) and encoding.is_image:
            return encoding.shape
        return None
    return checked_shape(image_shape, encoding.n_features)


def checked_shape(image_shape: Any, n_features: int) -> tuple[int, ...]:
    """The shape as a tuple, if it is that of a picture of this many values."""
    if len(image_shape) not in (2, 3) or math.prod(image_shape) != n_features:
        raise ValueError(
            f"`image_shape` must be (height, width) or (height, width, colours) of the rows' "
            f"{n_features:,} values, not {image_shape}."
        )
    return tuple(image_shape)


def warn_of_late_columns(X: Any, encoding: TableEncoding) -> None:
    """Warn of the columns that the first batch left out, and that this batch would use."""
    used_names = encoding.names
    if not _is_frame(X) or len(X.columns) <= len(used_names):
        return
    _, batch_encoding = infer_format(X, ignore, rich=True)
    late_names = [name for name in batch_encoding.names if name not in used_names]
    if late_names:
        warn(
            f"The first batch left out {quote_some(late_names)}, so it stays unused. "
            "To use it, start again from a larger batch."
        )
