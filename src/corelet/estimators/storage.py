"""``save`` and ``load``: estimators to the model file's fields, and back."""

import io
import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from corelet._atomic import atomic_file
from corelet.estimators.base import validate
from corelet.estimators.classifiers import CoresetODM, CoresetSVC
from corelet.estimators.encoded import EncodedModel
from corelet.estimators.input_format import format_fields, read_format
from corelet.estimators.matching import GradientMatching
from corelet.estimators.search import CoresetSearchCV
from corelet.model.archive import read_archive, write_archive
from corelet.model.schema import (
    Fields,
    label_fields,
    model_fields,
    read_labels,
    read_model,
    require,
)

_ESTIMATORS = {kind.__name__: kind for kind in (CoresetSVC, CoresetODM, GradientMatching)}
_MATCHING_ARRAYS = ["samples", "init_samples", "init_heads", "init_coef", "row_coef"]
_MATCHING_ARRAYS += ["tau", "restart_samples"]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier or ``GradientMatching`` to ``path``, whole or not at all.

    A ``CoresetSearchCV`` is saved as its best estimator.
    """
    fields = _versioned_fields(model)
    with atomic_file(path) as file:
        write_archive(fields, file)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that was saved or, for a file from ``corelet train``, an ``EncodedModel``."""
    return read_archive(path, _estimator)


def file_size(model: Any) -> int:
    """The bytes that ``save`` would write."""
    write_archive(_versioned_fields(model), file := io.BytesIO())
    return file.tell()


def _versioned_fields(model: Any) -> Fields:
    fields = _fields(model)
    kinds = {column["kind"] for column in fields.get("encoding", {}).get("columns", ())}
    return fields | {"version": 1 if kinds <= {"number", "date", "category"} else 2}


def _fields(model: Any) -> Fields:
    if isinstance(model, EncodedModel):
        return format_fields(model.input_format) | _fields(model.estimator)
    if type(model) not in (CoresetSearchCV, *_ESTIMATORS.values()):
        raise TypeError(f"save takes one of {list(_ESTIMATORS)}, not {type(model).__name__}.")
    check_is_fitted(model)
    if isinstance(model, CoresetSearchCV):
        return _fields(model.best_estimator_)
    params, names = model.get_params(), getattr(model, "feature_names_in_", None)
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    if isinstance(params.get("class_weight"), dict):  # JSON's keys could only be text.
        params["class_weight"] = list(params["class_weight"].items())
    fields = {
        "estimator": type(model).__name__,
        "params": params,
        "n_features": model.n_features_in_,
        "feature_names": None if names is None else names.tolist(),
    }
    if isinstance(model, GradientMatching):
        return fields | _matching_fields(model)
    history = {name: values.tolist() for name, values in model.history_.items()}
    return fields | model_fields(model.model_) | {"n_rows": model.n_rows_, "history": history}


def _estimator(fields: Fields) -> Any:
    params = fields["params"]
    if isinstance(params.get("class_weight"), list):
        params["class_weight"] = dict(params["class_weight"])
    model: Any = _ESTIMATORS[fields["estimator"]](**params)
    model.n_features_in_, model.classes_ = fields["n_features"], read_labels(fields)
    if fields["feature_names"] is not None:
        model.feature_names_in_ = np.array(fields["feature_names"], object)
    validate(model)
    if isinstance(model, GradientMatching):
        return _restore_matching(model, fields)
    model.model_, model.n_rows_ = read_model(fields), fields["n_rows"]
    model.history_ = {
        name: np.array(values, int if name == "stage_n_core" else float)
        for name, values in fields["history"].items()
    }
    model.n_iter_ = len(model.history_["objective"])
    if "encoding" not in fields:
        return model
    expected = read_format(fields)
    require(expected.encoding.n_features == model.n_features_in_, "its encoding is")
    require(len(expected.labels.levels) == len(model.classes_), "its labels are")
    return EncodedModel(model, expected)


def _matching_fields(model: GradientMatching) -> Fields:
    return {
        **label_fields(model.classes_),
        **{name: getattr(model, f"{name}_") for name in _MATCHING_ARRAYS},
        **{f"trace.{name}": values for name, values in model.trace_.items()},
        "rates": model.rates_,
        "step_scores": list(model.step_scores_.items()),
        "unweighted": not model.weighted_,
    }


def _restore_matching(model: GradientMatching, fields: Fields) -> GradientMatching:
    for name in _MATCHING_ARRAYS:
        setattr(model, f"{name}_", fields.get(name))
    model.trace_ = {name[6:]: fields[name] for name in fields if name.startswith("trace.")}
    model.rates_, model.weighted_ = fields["rates"], not fields["unweighted"]
    model.labels_, model.step_scores_ = model.classes_, dict(fields["step_scores"])
    model.n_steps_ = model.trace_["discrepancy"].shape[1]
    return model
