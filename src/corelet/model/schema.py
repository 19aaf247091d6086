"""A model as JSON fields and named arrays, for the model file and for pickles."""

from typing import Any

import numpy as np

from corelet._types import Array, Matrix
from corelet.model.basis import is_sparse
from corelet.model.expansion import Expansion
from corelet.model.fitted import Model
from corelet.model.kernel import KERNEL_NAMES, Kernel
from corelet.model.outputs import Classes

# Values are JSON's, or arrays, which the archive stores as members of their own.
Fields = dict[str, Any]


def require(holds: Any, what: str) -> None:
    """Refuse stored values that make no sense: compiled loops trust them."""
    if not holds:
        raise ValueError(f"{what} not valid")


def model_fields(model: Model) -> Fields:
    """All that ``read_model`` needs."""
    machine, kernel = model.machine, model.machine.kernel
    return {
        **label_fields(model.output.labels),
        "n_features": machine.points.shape[1],
        "sharpness": model.output.sharpness,
        "kernel": {
            "name": kernel.name,
            "gamma": kernel.gamma,
            "degree": kernel.degree,
            "coef0": kernel.coef0,
            "nu": kernel.nu,
        },
        "precision": machine.precision,
        **matrix_fields("points", machine.points),
        "coef": machine.coef,
    }


def read_model(fields: Fields) -> Model:
    """The model, checked."""
    given, coef, labels = fields["kernel"], fields["coef"], read_labels(fields)
    kernel = Kernel(given["name"], given["gamma"], given["degree"], given["coef0"], given["nu"])
    require(kernel.name in KERNEL_NAMES and kernel.nu in (0.5, 1.5, 2.5), "its kernel is")
    require(0 < kernel.gamma < np.inf and 0 <= kernel.coef0 < np.inf, "its gamma or coef0 is")
    require(isinstance(kernel.degree, int) and kernel.degree > 0, "its degree is")
    require(fields["sharpness"] is None or 0 < fields["sharpness"] < np.inf, "its sharpness is")
    require(fields["precision"] in ("float32", "float64"), "its precision is")
    points = read_matrix(fields, "points", fields["n_features"])
    shape = len(labels) if len(labels) > 2 else 1, points.shape[0] + 1
    require(labels.ndim == 1 and len(labels) > 1, "its classes are")
    require(coef.shape == shape and np.isfinite(coef).all(), "its coefficients are")
    machine = Expansion(kernel, points, coef, fields["precision"])
    return Model(machine, Classes(labels, fields["sharpness"]))


def label_fields(labels: Array) -> Fields:
    """Labels that are Python objects go as JSON, since an array of those would need pickle."""
    if labels.dtype == object:
        return {"object_classes": labels.tolist()}
    return {"object_classes": None, "classes": labels}


def read_labels(fields: Fields) -> Array:
    """The labels, in the type that they had."""
    objects = fields["object_classes"]
    return np.asarray(fields["classes"] if objects is None else np.array(objects, object))


def matrix_fields(name: str, X: Matrix) -> Fields:
    """One array, or the three of a CSR matrix."""
    if not is_sparse(X):
        return {name: X}
    return {f"{name}.data": X.data, f"{name}.indices": X.indices, f"{name}.indptr": X.indptr}


def read_matrix(fields: Fields, name: str, width: int) -> Matrix:
    """A matrix of floats with at least one row."""
    X = fields.get(name)
    if X is None:
        from scipy import sparse  # Only sparse points need it.

        parts = tuple(fields[f"{name}.{part}"] for part in ("data", "indices", "indptr"))
        X = sparse.csr_matrix(parts, (len(parts[2]) - 1, width))
        X.check_format(full_check=True)
    require(X.shape[1:] == (width,) and X.shape[0] and X.dtype.kind == "f", f"its {name} are")
    require(np.isfinite(X.data if is_sparse(X) else X).all(), f"its {name} are")
    return X
