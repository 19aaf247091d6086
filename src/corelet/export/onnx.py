"""A model as an ONNX graph of standard operators, its encoding included."""

from pathlib import Path
from typing import Any

import numpy as np

from corelet import __version__, limits
from corelet._atomic import atomic_file
from corelet.estimators.encoded import EncodedModel
from corelet.kernels import squared_norms
from corelet.model import Expansion
from corelet.model.kernel import profile
from corelet.rows import dense
from corelet.tables.columns import Category, Column
from corelet.tables.encoding import MatrixEncoding
from corelet.tables.vocabulary import FALSE, MISSING, TRUE

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
_MAX_BYTES = 2_000_000_000


class _Graph:
    """Collects nodes; each operation returns the ``_Value`` that it produces."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ValueError(
                "ONNX export needs the onnx package. Install corelet's 'onnx' extra."
            ) from error
        self.onnx: Any = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def _describe(self, name: str, dtype: Any, shape: list[int]) -> Any:
        helper = self.onnx.helper
        return helper.make_tensor_value_info(name, self.code(dtype), ["rows", *shape])

    def code(self, dtype: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: Any, shape: list[int]) -> "_Value":
        self.inputs.append(self._describe(name, dtype, shape))
        return _Value(self, name)

    def output(self, name: str, value: "_Value", dtype: Any, shape: list[int]) -> None:
        while any(name == given.name for given in self.inputs):
            name += "_"
        self.nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(self._describe(name, dtype, shape))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> "_Value":
        names = []
        for operand in operands:
            if not isinstance(operand, _Value):  # A bare number is a double, like all the rest.
                array = operand if isinstance(operand, np.ndarray) else np.array(operand, float)
                operand = _Value(self, f"corelet/constant{len(self.constants)}")
                self.constants.append(self.onnx.numpy_helper.from_array(array, operand.name))
            names.append(operand.name)
        result = _Value(self, f"corelet/{operator}{len(self.nodes)}")
        self.nodes.append(self.onnx.helper.make_node(operator, names, [result.name], **attributes))
        return result


def _operator(name: str) -> Any:
    return lambda value, *others: value.graph.apply(name, value, *others)


class _Value:
    """A tensor of the graph, with the arithmetic that the kernels' own formulas use."""

    def __init__(self, graph: _Graph, name: str) -> None:
        self.graph, self.name = graph, name

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __truediv__, __pow__ = _operator("Sub"), _operator("Div"), _operator("Pow")
    __matmul__, __neg__ = _operator("MatMul"), _operator("Neg")
    exp, sqrt = _operator("Exp"), _operator("Sqrt")

    def clamp(self, min: float) -> "_Value":
        return self.graph.apply("Max", self, min)

    def cast(self, dtype: Any) -> "_Value":
        return self.graph.apply("Cast", self, to=self.graph.code(dtype))


def _spellings(column: Category) -> dict[str, int]:
    """ONNX cannot fold text, so the usual spellings of each level are listed."""
    words = [*column.levels, *MISSING, *TRUE, *FALSE, "0", "1"]
    cased = {form for word in words for form in (word, word.lower(), word.upper(), word.title())}
    codes = {
        text: column.vocabulary.code(text) for form in sorted(cased) for text in (form, f" {form}")
    }
    return {text: code for text, code in codes.items() if code >= 0}


def _column_features(graph: _Graph, column: Column) -> _Value:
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
    filled = graph.apply("Where", graph.apply("IsNaN", value.cast(np.float32)), column.fill, value)
    scaled: _Value = (filled - column.offset) / column.scale
    return scaled


def _scores(graph: _Graph, X: _Value, model: Expansion) -> _Value:
    kernel, points = model.kernel, dense(model.points).astype(float)
    if kernel.isotropic:
        origin = points.mean(axis=0)
        X, points = X - origin, points - origin
        lengths = graph.apply("ReduceSum", X * X, np.array([1], np.int64))
        t = (lengths + X @ (-2 * points.T) + squared_norms(points)) * kernel.gamma
        values = profile(t, kernel.order, False)
    else:
        values = kernel.polynomial(X @ (kernel.scale * points.T))
    scores: _Value = values @ model.coef[:, :-1].T + model.coef[:, -1]
    return scores


def export_onnx(model: EncodedModel, path: Path) -> None:
    """Outputs "prediction", "scores" and, for a calibrated model, "probabilities"."""
    expansion, encoding, graph = model.model_.machine, model.input_format.encoding, _Graph()
    limits.require_within(
        8 * float(np.prod(expansion.points.shape)),
        _MAX_BYTES,
        "Bytes of dense core points for ONNX",
    )
    if isinstance(encoding, MatrixEncoding):
        X = (
            graph.input("X", np.float32, [encoding.n_features]).cast(float) - encoding.offset
        ) / encoding.scale
    else:
        X = graph.apply(
            "Concat", *(_column_features(graph, column) for column in encoding.columns), axis=1
        )
    scores = _scores(graph, X, expansion)
    n_classes = len(model.classes_)
    logits = scores if n_classes > 2 else graph.apply("Concat", -scores, scores, axis=1)
    classes = (
        model.classes_.astype(np.int64) if model.classes_.dtype.kind in "iu" else model.classes_
    )
    if classes.dtype.kind not in "bif":
        classes = np.array(model.input_format.labels.levels, object)
    chosen = graph.apply("ArgMax", logits, axis=1, keepdims=0)
    graph.output("prediction", graph.apply("Gather", classes, chosen), classes.dtype, [])
    graph.output("scores", scores, float, [len(expansion.coef)])
    if (sharpness := model.model_.output.sharpness) is not None:
        graph.output(
            "probabilities", graph.apply("Softmax", logits * sharpness, axis=1), float, [n_classes]
        )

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
