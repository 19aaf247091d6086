"""A model as an ONNX graph of standard operators, its encoding included."""

from pathlib import Path
from typing import Any

import numpy as np

from corelet import __version__
from corelet._atomic import atomic_file
from corelet._types import Array
from corelet.estimators.encoded import EncodedModel
from corelet.exports.graph import Graph, Value
from corelet.exports.points import dense_points
from corelet.kernels import squared_norms
from corelet.model import Cells, Classes, Expansion, Machine, Mapped, Novelty, Pairs, Sum
from corelet.model.kernel import profile
from corelet.model.maps import CurvedMap, Patches, Projection
from corelet.tables.columns import Category, Column, Number
from corelet.tables.encoding import MatrixEncoding
from corelet.tables.vocabulary import FALSE, MISSING, TRUE

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8


def _spellings(column: Category) -> dict[str, int]:
    """ONNX cannot fold text, so the usual spellings of each level are listed."""
    words = [*column.levels, *MISSING, *TRUE, *FALSE, "0", "1"]
    cased = {form for word in words for form in (word, word.lower(), word.upper(), word.title())}
    codes = {
        text: column.vocabulary.code(text) for form in sorted(cased) for text in (form, f" {form}")
    }
    return {text: code for text, code in codes.items() if code >= 0}


def _column_features(graph: Graph, column: Column) -> Value:
    if isinstance(column, Category):
        keys, codes = zip(*_spellings(column).items(), strict=True)
        text = graph.input(column.name, object, [1])
        code = graph.apply(
            "LabelEncoder",
            text,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=codes,
            default_int64=-1,
        )
        return graph.apply("Equal", code, np.arange(column.width, dtype=np.int64)).cast(float)
    value = graph.input(column.name, float, [1])
    is_missing = graph.apply("IsNaN", value.cast(np.float32))
    if not isinstance(column, Number):
        return is_missing.cast(float)
    filled = graph.apply("Where", is_missing, column.fill, value)
    scaled: Value = (filled - column.offset) / column.scale
    return scaled


def _squared_distances(X: Value, points: Array) -> Any:
    origin = points.mean(axis=0)
    X, points = X - origin, points - origin
    lengths = X.graph.apply("ReduceSum", X * X, np.array([1], np.int64))
    return lengths + X @ (-2 * points.T) + squared_norms(points)


def _expansion(X: Value, machine: Expansion) -> Any:
    kernel, points = machine.kernel, dense_points(machine.points).astype(float)
    if kernel.isotropic:
        values = profile(_squared_distances(X, points) * kernel.gamma, kernel.order, False)
    else:
        values = kernel.polynomial(X @ (kernel.scale * points.T))
    return values @ machine.coef[:, :-1].T.astype(float) + machine.coef[:, -1].astype(float)


def _cells(X: Value, machine: Cells) -> Any:
    """Each cell scores its own rows, and those scores are then put back in order."""
    graph, places, found = X.graph, [], []
    distances = _squared_distances(X, dense_points(machine.centres).astype(float))
    homes = graph.apply("ArgMin", distances, axis=1, keepdims=0)
    for cell, (part, active) in enumerate(zip(machine.parts, machine.active, strict=True)):
        if part.n_heads:
            rows = graph.apply("NonZero", graph.apply("Equal", homes, np.array(cell, np.int64)))
            own = _expansion(graph.apply("Gather", X, rows.reshape(-1)), part)
            places.append(rows.reshape(-1, 1))
            found.append(own @ np.eye(len(active))[active] + machine.constants[cell] * ~active)
    scores = graph.apply("Gather", machine.constants.astype(float), homes)
    if not found:
        return scores
    joined = (graph.apply("Concat", *each, axis=0) for each in (places, found))
    return graph.apply("ScatterND", scores, *joined)


def _curved(X: Value, mapping: CurvedMap) -> Any:
    """A curve is its first value, and a ramp from 0 to 1 between each pair of knots."""
    plain, bent = np.split(mapping.linear.astype(float), [len(mapping.plain)])
    terms = [X.columns(mapping.plain) @ plain] if len(plain) else []
    for (column, knots, values), row in zip(mapping.curves(), bent, strict=True):
        knots, values = knots.astype(float), values.astype(float)
        ramps = (X.columns([column]) - knots[:-1]) / np.diff(knots)
        ramps = X.graph.apply("Min", ramps.clamp(min=0), 1)
        terms.append(ramps @ np.outer(np.diff(values), row) + values[0] * row)
    return sum(terms[1:], terms[0])


def _patches(X: Value, mapping: Patches) -> Any:
    graph, side, region = X.graph, mapping.side, list(map(int, mapping.regions()))
    pictures = X.cast(np.float32).reshape(-1, *mapping.shape)
    filters = mapping.filters.T.reshape(len(mapping.bias), -1, side, side).astype(np.float32)
    responses = graph.apply(
        "Conv",
        graph.apply("Transpose", pictures, perm=[0, 3, 1, 2]),
        filters,
        mapping.bias.astype(np.float32),
    )
    means = graph.apply(
        "AveragePool", graph.apply("Relu", responses), kernel_shape=region, strides=region
    )
    for axis in (2, 3):
        means = graph.apply("Gather", means, np.arange(mapping.grid, dtype=np.int64), axis=axis)
    pooled = graph.apply("Transpose", means, perm=[0, 2, 3, 1]).reshape(0, -1).cast(float).sqrt()
    return (pooled - mapping.mean.astype(float)) @ mapping.axes.astype(float)


def _projected(X: Value, mapping: Projection) -> Any:
    projected = X.columns(mapping.used) @ mapping.linear.astype(float) + mapping.bias.astype(float)
    return X.graph.apply("Concat", X.columns(mapping.kept), projected, axis=1)


def _scores(X: Value, machine: Machine) -> Any:
    match machine:
        case Sum():
            terms = zip(machine.machines, machine.weights, strict=True)
            return sum(_scores(X, inner) * float(w) for inner, w in terms) + machine.offset
        case Mapped():
            maps: dict[type, Any] = {CurvedMap: _curved, Patches: _patches, Projection: _projected}
            return _scores(maps[type(machine.map)](X, machine.map), machine.machine)
        case Pairs():
            pairs, signs = machine.rivals()
            margins = _expansion(X, machine.contests).columns(pairs) * signs
            return X.graph.apply("ReduceMin", margins, axes=[2], keepdims=0)
        case Cells():
            return _cells(X, machine)
    return _expansion(X, machine)


def _class_outputs(scores: Value, output: Classes, levels: tuple[str, ...]) -> None:
    graph, classes = scores.graph, output.labels

    def for_each_class(scores: Value) -> Value:
        return scores if len(classes) > 2 else graph.apply("Concat", -scores, scores, axis=1)

    classes = classes.astype(np.int64) if classes.dtype.kind in "iu" else classes
    if classes.dtype.kind not in "bif":
        classes = np.array(levels, object)
    chosen = graph.apply("ArgMax", for_each_class(scores - output.cut), axis=1, keepdims=0)
    graph.output("prediction", graph.apply("Gather", classes, chosen), classes.dtype, [])
    graph.output("scores", scores - output.cut, float, [len(classes) if len(classes) > 2 else 1])
    if output.sharpness is not None:
        chances = graph.apply("Softmax", for_each_class(scores) * output.sharpness, axis=1)
        graph.output("probabilities", chances, float, [len(classes)])


def export_onnx(model: EncodedModel, path: Path) -> None:
    """Outputs "prediction"; "scores" unless those are the same; and any "probabilities"."""
    machine, output = model.model_.machine, model.model_.output
    encoding, graph = model.input_format.encoding, Graph()
    if isinstance(encoding, MatrixEncoding):
        X = graph.input("X", np.float32, [encoding.n_features]).cast(float)
        X = (X - encoding.offset.astype(float)) / encoding.scale.astype(float)
    else:
        features = (_column_features(graph, column) for column in encoding.columns)
        X = graph.apply("Concat", *features, axis=1)
    scores = _scores(X, machine)
    if isinstance(output, Classes):
        _class_outputs(scores, output, model.input_format.labels.levels)
    elif isinstance(output, Novelty):
        signs = graph.apply("Where", graph.apply("Less", scores, 0), -1, 1)
        graph.output("prediction", signs.cast(np.int64).reshape(-1), np.int64, [])
        graph.output("scores", scores, float, [1])
    elif output.is_flat:
        graph.output("prediction", scores.reshape(-1), float, [])
    else:
        graph.output("prediction", scores, float, [machine.n_heads])

    helper = graph.onnx.helper
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "corelet", graph.inputs, graph.outputs, graph.constants),
        producer_name="corelet",
        producer_version=__version__,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )
    graph.onnx.checker.check_model(proto)
    with atomic_file(path) as file:
        file.write(proto.SerializeToString())
