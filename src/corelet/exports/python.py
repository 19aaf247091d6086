"""A model as one module that needs only NumPy.

The module holds corelet's own prediction code, so no formula is written a second time.
"""

import ast
import dataclasses
import inspect
from base64 import b64encode
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from corelet import __version__, policy
from corelet._atomic import atomic_file
from corelet.estimators.encoded import EncodedModel
from corelet.exports import standalone
from corelet.exports.points import dense_points
from corelet.model import (
    Classes,
    Quantities,
    basis,
    expansion,
    fitted,
    kernel,
    maps,
    outputs,
    parts,
)
from corelet.tables import vocabulary
from corelet.tables.encoding import MatrixEncoding

_MODULES = (kernel, basis, expansion, maps, parts, outputs, fitted, vocabulary, standalone)
# What prediction does not use, all that needs another package included.
_LEFT_OUT = {"stack", "points", "undo", "rescaled", "calibrated", "leaves", "count_points"}
_LEFT_OUT |= {"of", "codes", "unseen", "typed", "quote_some", "resolve_column", "__reduce__"}

_OPENING = f'''"""A model written by corelet {__version__}. Call predict(rows)."""

from binascii import a2b_base64
from types import SimpleNamespace

import numpy as np
from numpy import inf, nan

Array = Matrix = np.ndarray
policy = SimpleNamespace(NEAR_TIE={policy.NEAR_TIE}, MAX_FEATURE={policy.MAX_FEATURE})


def _array(text, dtype, shape):
    return np.frombuffer(a2b_base64(text), dtype).reshape(shape)'''

_PREDICT = '''def predict(rows):
    """The answer for each row of a data frame or a dict of columns, or else of an array."""
    return MODEL.output.answers(MODEL.scores(features(rows)))'''

_PROBABILITIES = '''def predict_proba(rows):
    """Each row's probabilities, in the order of MODEL.output.labels."""
    return MODEL.output.probabilities(MODEL.scores(features(rows)))'''

_INTERVALS = '''def predict_interval(rows, coverage=0.9):
    """Lower and upper bounds that hold a new row's target with this chance."""
    middle, width = predict(rows), MODEL.output.half_width(coverage)
    return middle - width, middle + width'''


def _source(module: ModuleType) -> str:
    """The module's code, without its imports of corelet and what is left out."""

    def is_kept(node: ast.stmt) -> bool:
        if isinstance(node, ast.ImportFrom):
            return not (node.module or "").startswith("corelet")
        return getattr(node, "name", None) not in _LEFT_OUT

    tree = ast.parse(inspect.getsource(module))
    del tree.body[0]
    tree.body = list(filter(is_kept, tree.body))
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            node.body = list(filter(is_kept, node.body))
    return ast.unparse(tree)


def _literal(value: Any) -> str:
    """Code that makes the value again. Text goes through ``ascii``, so it stays text."""
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value) if field.init)
        return f"{type(value).__name__}({', '.join(map(_literal, fields))})"
    if isinstance(value, tuple):
        return f"({''.join(f'{_literal(item)}, ' for item in value)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!a}: {_literal(item)}' for key, item in value.items())}}}"
    if basis.is_sparse(value):
        value = dense_points(value)
    if not isinstance(value, np.ndarray):
        return ascii(value.item() if isinstance(value, np.generic) else value)
    if value.dtype == object:
        return f"np.array({_literal(tuple(value))}, object)"
    return f"_array({b64encode(value.tobytes())!r}, {value.dtype.str!r}, {value.shape})"


def export_python(model: EncodedModel, path: Path) -> None:
    """Write a module with ``predict``, and ``predict_proba`` or ``predict_interval`` if it can."""
    encoding, output = model.input_format.encoding, model.model_.output
    if isinstance(encoding, MatrixEncoding):
        stored, call = (encoding.offset, encoding.scale), "matrix_features(rows, *ENCODING)"
        encoded = _literal(stored)
    else:
        columns = tuple(
            {"name": c.name, "kind": c.kind, "decimal": encoding.dialect.of(c.name).decimal}
            | c.fields()
            for c in encoding.columns
        )
        order = tuple(name for name in model.input_format.names if name != model.input_format.label)
        encoded, call = _literal((order, columns)), "table_features(rows, *ENCODING)"
    sections = [
        _OPENING,
        *map(_source, _MODULES),
        f"ENCODING = {encoded}\nMODEL = {_literal(model.model_)}",
        f"def features(rows):\n    return {call}.astype({encoding.precision!r})",
        _PREDICT,
    ]
    if isinstance(output, Classes) and output.sharpness is not None:
        sections.append(_PROBABILITIES)
    if isinstance(output, Quantities) and output.widths is not None:
        sections.append(_INTERVALS)
    with atomic_file(path) as file:
        file.write(("\n\n\n".join(sections) + "\n").encode())
