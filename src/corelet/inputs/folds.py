"""``groups`` and ``cv``, checked."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_array

from corelet.rows import Dataset
from corelet.rows.block import uniform
from corelet.validation import Fold, Validation


def validation_for(data: Dataset, groups: Any, cv: Any = None) -> Validation:
    """How to hold out these rows. The command line gives a ``Validation`` as ``groups``."""
    if isinstance(groups, Validation):
        return groups
    if isinstance(cv, str):
        if groups is not None:
            raise ValueError("Give groups or cv='time', not both. A splitter can combine them.")
        return Validation(np.arange(data.n_positions), is_time=True)
    if groups is None:
        return Validation()
    groups = check_array(groups, input_name="groups", ensure_2d=False, dtype=None)
    if groups.shape not in ((data.n_positions,), (data.n_positions, 1)):
        raise ValueError(f"X has {data.n_positions:,} rows, but groups has shape {groups.shape}.")
    names, numbers = np.unique(np.ravel(groups).astype(str), return_inverse=True)
    if len(names) < 2:
        raise ValueError("groups has only one value, so no group can be held out.")
    return Validation(uniform(numbers, 0))


def with_splits(
    validation: Validation, cv: Any, given: tuple[Any, Any, Any], most: int | None = None
) -> Validation:
    """With the splits that a splitter makes of the ``given`` X, y and groups, if ``cv`` is one."""
    if cv is None or isinstance(cv, str):
        return validation
    if isinstance(cv, int | np.integer):
        return replace(validation, n_folds=int(cv))
    X, y, groups = given
    if isinstance(X, Dataset):
        y = np.zeros(X.n_positions, int)
        for index, stratum in X.rows.map(lambda block: (block.index, block.stratum)):
            y[index] = stratum
        X = np.empty((len(y), 0))
    splits = islice(check_cv(cv).split(X, y, groups), most)
    return replace(validation, splits=tuple(Fold(*map(np.asarray, split)) for split in splits))
