"""``save`` and ``load``: estimators to the model file's fields, and back."""

import io
import os
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from corelet._atomic import atomic_file
from corelet.estimators.automatic import CoresetClassifier, CoresetRegressor
from corelet.estimators.base import validate
from corelet.estimators.classifiers import CoresetODM, CoresetSVC
from corelet.estimators.condensed_files import (
    condenser_fields,
    matching_fields,
    restore_condenser,
    restore_matching,
)
from corelet.estimators.condenser import Condenser
from corelet.estimators.encoded import EncodedModel
from corelet.estimators.input_format import InputFormat, format_fields, read_format
from corelet.estimators.matching import GradientMatching
from corelet.estimators.one_class import CoresetOneClassSVM
from corelet.estimators.raw import describe_input
from corelet.estimators.search import CoresetSearchCV
from corelet.estimators.svr import CoresetSVR
from corelet.estimators.updating import kept_fields, read_kept
from corelet.model.archive import read_archive, write_archive
from corelet.model.schema import (
    Fields,
    model_fields,
    read_labels,
    read_model,
    require,
)

_ESTIMATORS = {
    kind.__name__: kind
    for kind in (
        CoresetSVC,
        CoresetODM,
        CoresetSVR,
        CoresetOneClassSVM,
        CoresetClassifier,
        CoresetRegressor,
        Condenser,
        GradientMatching,
    )
}
# Format version 1 has neither these fields nor these parameters.
_NEWER = {"split", "task", "threshold", "map", "sum", "kept"}
# The parameters, history and importances of an automatic model take about this much.
_ACCOUNT_BYTES = 1000
_HISTORY_TYPES = {"stage_n_core": int, "n_core": int, "candidate": str}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to ``path``, whole or not at all.

    A ``CoresetSearchCV`` is saved as its best estimator, and a Pipeline of a ``TableEncoder``
    and a machine as an ``EncodedModel``.
    """
    content = _file_content(model)
    with atomic_file(path) as file:
        file.write(content)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that was saved or, for a file from ``corelet train``, an ``EncodedModel``."""
    return read_archive(path, _estimator)


def format_size_of(expected: InputFormat) -> int:
    """About the bytes that a model file takes besides its machine."""
    write_archive(format_fields(expected) | {"version": 2}, file := io.BytesIO())
    return file.tell() + _ACCOUNT_BYTES


def file_size(model: Any, source: InputFormat | None = None) -> int:
    """The bytes that ``save`` would write, with the format of a ``source`` file if there is one."""
    if (
        source is not None
        and "input_format_" not in vars(model)
        and source.encoding.precision == "float32"
    ):
        model = EncodedModel(model, source)
    return len(_file_content(model))


def _file_content(model: Any) -> bytes:
    fields = _fields(model)
    # Parameters that are not used are left out, so that the first release can read the rest.
    fields["params"] = {
        k: v for k, v in fields["params"].items() if k not in _NEWER or v is not None
    }
    kinds = {column["kind"] for column in fields.get("encoding", {}).get("columns", ())}
    is_old = kinds <= {"number", "date", "category"} and not _NEWER & {*fields, *fields["params"]}
    is_old &= fields["params"].get("loss") != "log_loss"
    write_archive(fields | {"version": 1 if is_old else 2}, file := io.BytesIO())
    return file.getvalue()


def _fields(model: Any) -> Fields:
    if isinstance(model, Pipeline):
        model = EncodedModel.around(model)
    if isinstance(model, EncodedModel):
        return format_fields(model.input_format) | _fields(model.estimator)
    if type(model) not in (CoresetSearchCV, *_ESTIMATORS.values()):
        raise TypeError(f"save takes one of {list(_ESTIMATORS)}, not {type(model).__name__}.")
    check_is_fitted(model)
    if isinstance(model, CoresetSearchCV):
        return _fields(model.best_estimator_)
    params, names = model.get_params(deep=False), getattr(model, "feature_names_in_", None)
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    for name, value in params.items():
        if callable(value) or hasattr(value, "fit"):  # A model file holds no code.
            params[name] = None
        elif isinstance(value, dict):  # JSON's keys could only be text.
            params[name] = list(value.items())
    fields = {
        "estimator": type(model).__name__,
        "params": params,
        "n_features": model.n_features_in_,
        "feature_names": None if names is None else names.tolist(),
    }
    if isinstance(model, GradientMatching):
        return fields | matching_fields(model)
    if isinstance(model, Condenser):
        return fields | condenser_fields(model)
    history = {name: values.tolist() for name, values in model.history_.items()}
    if "input_format_" in vars(model):
        fields |= format_fields(model.input_format_) | {"own_encoding": True}
    if "kept_rows_" in vars(model):
        fields |= kept_fields(model.kept_rows_)
    if "importances_" in vars(model):
        fields["importances"] = model.importances_.astype(np.float16)
    if "target_scale_" in vars(model):
        fields |= {"target_scale": model.target_scale_, "target_offset": model.target_offset_}
    return fields | model_fields(model.model_) | {"n_rows": model.n_rows_, "history": history}


def _estimator(fields: Fields) -> Any:
    params = fields["params"]
    if isinstance(params.get("image_shape"), list):
        params["image_shape"] = tuple(params["image_shape"])
    for name in ("class_weight", "per_class"):
        if isinstance(params.get(name), list):
            params[name] = dict(params[name])
    model: Any = _ESTIMATORS[fields["estimator"]](**params)
    model.n_features_in_ = fields["n_features"]
    if "object_classes" in fields:
        model.classes_ = read_labels(fields)
    if "target_scale" in fields:
        model.target_scale_, model.target_offset_ = fields["target_scale"], fields["target_offset"]
    if fields["feature_names"] is not None:
        model.feature_names_in_ = np.array(fields["feature_names"], object)
    validate(model)
    if isinstance(model, GradientMatching):
        return restore_matching(model, fields)
    if isinstance(model, Condenser):
        return restore_condenser(model, fields)
    model.model_, model.n_rows_ = read_model(fields), fields["n_rows"]
    model.history_ = {
        name: np.array(values, _HISTORY_TYPES.get(name, float))
        for name, values in fields["history"].items()
    }
    if "objective" in model.history_:
        model.n_iter_ = len(model.history_["objective"])
    if "importances" in fields:
        model.importances_ = fields["importances"].astype(float)
    if "kept" in fields:
        model.kept_rows_ = read_kept(fields)
    if "encoding" not in fields:
        return model
    expected = read_format(fields)
    require(expected.encoding.n_features == model.n_features_in_, "its encoding is")
    require(
        len(expected.labels.levels) == len(getattr(model, "classes_", expected.labels.levels)),
        "its labels are",
    )
    if not fields.get("own_encoding"):
        return EncodedModel(model, expected)
    model.input_format_ = expected
    describe_input(model)
    return model
