"""The model file: a zip archive of JSON and plain arrays, which runs no code when opened."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from corelet import __version__
from corelet._types import Array
from corelet.condense.matching import Rates
from corelet.estimators.classifiers import CoresetODM, CoresetSVC
from corelet.estimators.machine import KernelMachine
from corelet.estimators.matching import GradientMatching
from corelet.estimators.search import CoresetSearchCV
from corelet.io.atomic import atomic_file
from corelet.io.columns import KINDS
from corelet.io.encoded_model import EncodedModel
from corelet.io.encoding import Encoding, MatrixEncoding, TableEncoding
from corelet.io.readers.streams import archive_members
from corelet.io.values import Style
from corelet.io.vocabulary import Vocabulary
from corelet.kernels import KERNEL_NAMES, Expansion, Kernel

FORMAT_VERSION = 1
_HEADER = "model.json"
_ESTIMATORS = {kind.__name__: kind for kind in (CoresetSVC, CoresetODM, GradientMatching)}
_MATCHING_ARRAYS = (
    "samples_",
    "init_samples_",
    "init_heads_",
    "init_coef_",
    "row_coef_",
    "_tau",
    "_restart_samples",
)
_DAMAGE = (
    AttributeError,
    EOFError,
    IndexError,
    KeyError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)

Arrays = dict[str, Array]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier or ``GradientMatching`` to ``path``, whole or not at all.

    A ``CoresetSearchCV`` is saved as its best estimator.
    """
    arrays: Arrays = {}
    header: dict[str, Any] = {
        "format": "corelet",
        "version": FORMAT_VERSION,
        "written_by": __version__,
    }
    if isinstance(model, EncodedModel):
        header |= {
            "encoding": _encoding_fields(model.encoding, arrays),
            "labels": model.labels.levels,
        }
        model = model.classifier
    if isinstance(model, CoresetSearchCV):
        model = model._best()
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(f"save takes one of {list(_ESTIMATORS)}, not {type(model).__name__}.")
    check_is_fitted(model)
    header |= _estimator_fields(model, arrays)
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's fixed date makes equal models equal files.
        text = json.dumps(header, indent=1, default=lambda value: value.item())
        archive.writestr(zipfile.ZipInfo(_HEADER), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=array.nbytes > 2**30) as stream:
                np.save(stream, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that was saved or, for a file from ``corelet train``, an ``EncodedModel``."""
    with Path(path).open("rb") as file:
        looks_ours = _HEADER.encode() in file.read(64)
        try:
            with zipfile.ZipFile(file) as archive:
                members = [member.filename for member in archive_members(archive)]
                header = json.loads(archive.read(_HEADER))
                looks_ours = isinstance(header, dict) and header.get("format") == "corelet"
                if not looks_ours:
                    raise ValueError("foreign")
                if header["version"] <= FORMAT_VERSION:
                    names = (name for name in members if name.endswith(".npy"))
                    return _model(header, {name[:-4]: _read_array(archive, name) for name in names})
        except (*_DAMAGE, OSError) as error:
            problem = (
                f"is damaged or cut short ({error})"
                if looks_ours
                else "is not a corelet model file"
            )
            raise ValueError(f"{path} {problem}.") from error
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer corelet. This one "
        "reads up to "
        f"version {FORMAT_VERSION}: upgrade it."
    )


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        stream.read()  # The checksum is verified at the end.
    return np.asarray(array)


def _estimator_fields(model: Any, arrays: Arrays) -> dict[str, Any]:
    params = model.get_params()
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    if isinstance(params.get("class_weight"), dict):  # JSON's keys could only be text.
        params["class_weight"] = list(params["class_weight"].items())
    names = getattr(model, "feature_names_in_", None)
    fields = {
        "estimator": type(model).__name__,
        "params": params,
        "n_features": model.n_features_in_,
        "feature_names": None if names is None else names.tolist(),
        "object_classes": model.classes_.tolist() if model.classes_.dtype == object else None,
    }
    if fields["object_classes"] is None:
        arrays["classes"] = model.classes_
    if isinstance(model, GradientMatching):
        arrays |= {
            name.strip("_"): value
            for name in _MATCHING_ARRAYS
            if (value := getattr(model, name)) is not None
        }
        arrays |= {f"trace.{name}": value for name, value in model.trace_.items()}
        scores = list(model.step_scores_.items())
        return fields | {
            "rates": vars(model._rates),
            "step_scores": scores,
            "unweighted": model._unweighted,
        }
    expansion, points = model._expansion, model.core_points_
    parts = ("data", "indices", "indptr")
    arrays |= (
        {f"points.{part}": getattr(points, part) for part in parts}
        if sparse.issparse(points)
        else {"points": points}
    )
    arrays["coef"] = expansion.coef
    history = {name: values.tolist() for name, values in model.history_.items()}
    return fields | {
        "kernel": vars(expansion.kernel),
        "precision": expansion.precision,
        "sharpness": model._sharpness,
        "n_rows": model._n_rows,
        "history": history,
    }


def _model(header: dict[str, Any], arrays: Arrays) -> Any:
    params = header["params"]
    if isinstance(params.get("class_weight"), list):
        params["class_weight"] = dict(params["class_weight"])
    model: Any = _ESTIMATORS[header["estimator"]](**params)
    model.n_features_in_ = header["n_features"]
    if header["feature_names"] is not None:
        model.feature_names_in_ = np.array(header["feature_names"], object)
    objects = header["object_classes"]
    model.classes_ = arrays["classes"] if objects is None else np.array(objects, object)
    if not isinstance(model, KernelMachine):
        vars(model).update({name: arrays.get(name.strip("_")) for name in _MATCHING_ARRAYS})
        model.trace_ = {
            name[6:]: value for name, value in arrays.items() if name.startswith("trace.")
        }
        model._rates, model._unweighted = Rates(**header["rates"]), header["unweighted"]
        model.labels_, model.step_scores_ = model.classes_, dict(header["step_scores"])
        model.n_steps_ = model.trace_["discrepancy"].shape[1]
        return model

    model._expansion, model._sharpness = (
        _expansion(header, arrays, len(model.classes_)),
        header["sharpness"],
    )
    model.history_ = {
        name: np.array(values, int if name == "stage_n_core" else float)
        for name, values in header["history"].items()
    }
    model.n_iter_, model._n_rows = len(model.history_["objective"]), header["n_rows"]
    if "encoding" not in header:
        return model
    encoded = EncodedModel(
        model, _encoding(header["encoding"], arrays), Vocabulary(tuple(header["labels"]))
    )
    if (encoded.encoding.n_features, len(encoded.labels.levels)) != (
        model.n_features_in_,
        len(model.classes_),
    ):
        raise ValueError("its encoding does not fit its classifier")
    return encoded


def _expansion(header: dict[str, Any], arrays: Arrays, n_classes: int) -> Expansion:
    """Checked, since compiled loops trust these shapes."""
    coef, kernel = arrays["coef"], Kernel(**header["kernel"])
    shape = coef.shape[1] - 1, header["n_features"]
    points: Any = arrays.get("points")
    if points is None:
        points = sparse.csr_matrix(
            (arrays["points.data"], arrays["points.indices"], arrays["points.indptr"]), shape
        )
        points.check_format(full_check=True)
    fits = (
        points.shape == shape and shape[0] > 0 and len(coef) == (n_classes if n_classes > 2 else 1)
    )
    known = kernel.name in KERNEL_NAMES and header["precision"] in ("float32", "float64")
    if not (fits and known and points.dtype.kind == "f" and np.isfinite(coef).all()):
        raise ValueError("its arrays do not fit each other")
    return Expansion(kernel, points, coef, header["precision"])


def _encoding_fields(encoding: Encoding, arrays: Arrays) -> dict[str, Any]:
    if isinstance(encoding, MatrixEncoding):
        arrays |= {"offset": encoding.offset, "scale": encoding.scale}
        return {
            "kind": "matrix",
            "shape": encoding.shape,
            "dtype": encoding.dtype,
            "first_index": encoding.first_index,
        }
    return {
        "kind": "table",
        "columns": [{"kind": column.kind, **asdict(column)} for column in encoding.columns],
        "names": encoding.names,
        "label": encoding.label,
        "has_header": encoding.has_header,
        "style": vars(encoding.style),
        "separator": encoding.separator,
    }


def _encoding(fields: dict[str, Any], arrays: Arrays) -> Encoding:
    if fields["kind"] == "matrix":
        return MatrixEncoding(
            arrays["offset"],
            arrays["scale"],
            tuple(fields["shape"]),
            fields["dtype"],
            fields["first_index"],
        )
    columns = []
    for column in fields["columns"]:
        if "levels" in column:
            column["levels"] = tuple(column["levels"])
        columns.append(KINDS[column.pop("kind")](**column))
    return TableEncoding(
        tuple(columns),
        tuple(fields["names"]),
        fields["label"],
        fields["has_header"],
        Style(**fields["style"]),
        fields["separator"],
    )
