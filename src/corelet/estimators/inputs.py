"""What users pass to ``fit`` and ``predict``, checked and turned into rows."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from corelet._progress import progress_bar
from corelet._types import Array, Matrix, Progress
from corelet.rows import Dataset, block_slices, from_arrays, parallel_map, use_threads
from corelet.rows.dataset import require_finite

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
# The parameters that every estimator has.
COMMON_CONSTRAINTS: dict[str, list[Any]] = {
    "max_memory": [COUNT, str, None],
    "random_state": ["random_state"],
    "n_jobs": [COUNT, Interval(Integral, None, -1, closed="right"), None],
    "verbose": ["verbose"],
}
# NaN and infinity are caught block by block, in a pass that is made anyway.
_MATRIX_CHECKS = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}
# A column with this many times the typical spread decides every distance alone.
_LOPSIDED = 1000
# Up to this many rows, starting threads takes longer than predicting.
_FEW_ROWS = 64


def keep_arguments(estimator: Any, arguments: dict[str, Any]) -> None:
    """Store a constructor's arguments untouched, as scikit-learn requires."""
    vars(estimator).update({name: arguments[name] for name in estimator._parameter_constraints})


@contextmanager
def fitting(estimator: Any) -> Iterator[Progress]:
    """Check the parameters and start the threads. A failed or interrupted fit changes nothing."""
    estimator._validate_params()
    before = vars(estimator).copy()
    try:
        with use_threads(estimator.n_jobs), progress_bar(bool(estimator.verbose)) as progress:
            yield progress
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def draw_seed(random_state: Any) -> int:
    """The integer that all of a fit's randomness derives from."""
    return int(check_random_state(random_state).randint(2**30))


def _canonical(X: Matrix) -> Matrix:
    if not sparse.issparse(X):
        return X
    X = sparse.csr_matrix(X)
    if not X.has_canonical_format:  # SciPy would otherwise sort the caller's matrix in place.
        X = X.copy()
        X.sum_duplicates()
    return X


def training_data(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Dataset:
    """Validate a training set, and record its width, names and classes on the estimator."""
    if isinstance(X, Dataset):
        data, estimator.n_features_in_ = X, X.n_features
    elif is_dask(X):
        from corelet.rows import cluster

        validate_data(estimator, cluster.sample_of(X), skip_check_array=True)
        data = Dataset.scan(*cluster.from_dask(X, y, sample_weight))
    else:
        X, y = validate_data(estimator, X, y, **_MATRIX_CHECKS)
        if y.dtype != object or not all(isinstance(label, Integral) for label in y):
            check_classification_targets(y)
        weight = _weights(sample_weight, y)
        classes, codes = np.unique(y, return_inverse=True)
        data = Dataset.scan(from_arrays(_canonical(X), codes, weight), classes)
    require_two_classes(data)
    estimator.classes_ = data.classes
    return data


def _weights(sample_weight: Any, y: Array) -> Array:
    return np.ascontiguousarray(
        _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
    )


def require_two_classes(data: Dataset) -> None:
    """Refuse rows that leave nothing to tell apart."""
    present = data.classes[data.class_counts > 0].tolist()
    if not present:
        raise ValueError("There are no rows to learn from, or all sample weights are zero.")
    if len(present) == 1:
        raise ValueError(f"The rows have only one class, {present[0]!r}; two or more are needed.")


def warn_if_lopsided(data: Dataset, names: Array | None) -> None:
    """Warn when one column's scale drowns the others."""
    spread = np.sqrt(data.columns.variance)
    varying = np.sort(spread[spread > 0])
    if len(varying) < 2:
        return
    # The upper quartile ignores nearly constant columns, such as the rim of an image.
    ratio = varying[-1] / np.quantile(varying[:-1], 0.75)
    if ratio > _LOPSIDED:
        column = spread.argmax() if names is None else repr(names[spread.argmax()])
        warnings.warn(
            f"Column {column} has {ratio:.2g} times the scale of the others, so it decides the "
            "kernel alone. Scale the features, for example with StandardScaler.",
            UserWarning,
            stacklevel=4,
        )


def query_matrix(estimator: Any, X: Any) -> Matrix:
    """Validate rows to predict. A plain array skips the general checks, which cost 100 µs."""
    if (
        type(X) is np.ndarray
        and X.dtype.kind == "f"
        and X.ndim == 2
        and len(X)
        and X.shape[1] == getattr(estimator, "n_features_in_", None)
        and not hasattr(estimator, "feature_names_in_")
    ):
        return X
    check_is_fitted(estimator)
    return _canonical(validate_data(estimator, X, reset=False, **_MATRIX_CHECKS))


def by_blocks(function: Callable[[Matrix], Array], X: Matrix, n_jobs: int | None) -> Array:
    """The function's result for each row of a matrix, whose values must be finite."""

    def checked(part: slice) -> Array:
        block = X[part]
        require_finite(block)
        return function(block)

    if X.shape[0] <= _FEW_ROWS:
        return checked(slice(None))
    with use_threads(n_jobs):
        return np.concatenate(parallel_map(checked, block_slices(X.shape[0])))


def answer(
    estimator: Any,
    X: Any,
    function: Callable[[Matrix], Array],
    finish: Callable[[Array], Array],
    empty: Array,
) -> Any:
    """``finish`` of the function's results, which are ``empty`` for no rows. Lazy on Dask."""
    if not is_dask(X):
        return finish(by_blocks(function, query_matrix(estimator, X), estimator.n_jobs))
    from corelet.rows import cluster

    return cluster.map_rows(
        lambda rows: answer(estimator, rows, function, finish, empty), X, finish(empty)
    )


def is_dask(X: Any) -> bool:
    """Whether this is a Dask collection, without importing Dask."""
    return type(X).__module__.startswith("dask")
