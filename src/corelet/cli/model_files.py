"""``corelet inspect`` and ``corelet export``."""

from operator import itemgetter
from pathlib import Path
from typing import Any

from corelet._atomic import check_outputs
from corelet.cli import console
from corelet.export.libsvm import export_libsvm, range_path
from corelet.export.onnx import export_onnx
from corelet.model.archive import read_archive
from corelet.rows.memory import format_size
from corelet.tables.encoding import MatrixEncoding
from corelet.tables.vocabulary import quote_some
from corelet.workflows.apply import load_model


def inspect(path: Path, as_json: bool) -> None:
    """Say what the model is, and what input it needs."""
    model = load_model(path)
    classifier, expected = model.estimator, model.input_format
    encoding = expected.encoding
    facts: dict[str, Any] = {
        "format_version": read_archive(path, itemgetter("version")),
        "bytes": path.stat().st_size,
        "estimator": type(classifier).__name__,
        "params": classifier.get_params(),
        "gamma": classifier.gamma_,
        "n_core": classifier.core_points_.shape[0],
        "n_features": encoding.n_features,
        "classes": expected.labels.levels,
    }
    calibrated = "calibrated"
    if classifier.class_weight:
        calibrated = "of the reweighted classes, not of their true rates"
    facts["probabilities"] = calibrated if classifier.probability else "none"
    shown = ("loss", "C", "theta", "mu", "solver")
    lines = [
        ("File", f"{format_size(facts['bytes'])}, format version {facts['format_version']}"),
        (
            facts["estimator"],
            ", ".join(
                f"{name} = {value}" for name, value in facts["params"].items() if name in shown
            ),
        ),
        ("Kernel", f"{classifier.kernel}, gamma = {classifier.gamma_:.4g}"),
        ("Core points", f"{facts['n_core']:,}, of {encoding.n_features:,} features"),
        ("Classes", quote_some(expected.labels.levels, 20)),
        ("Probabilities", facts["probabilities"]),
    ]
    if isinstance(encoding, MatrixEncoding):
        facts["row_shape"] = encoding.shape
        lines.append(("Input", f"rows of shape {' × '.join(map(str, encoding.shape))}"))
    else:
        facts["label"] = expected.label
        facts["columns"] = [
            {"name": c.name, "kind": c.kind, "levels": getattr(c, "levels", None)}
            for c in encoding.columns
        ]
        lines += [("Label column", expected.label)] if expected.label else []
        for at, column in enumerate(facts["columns"]):
            levels = f": {quote_some(column['levels'])}" if column["levels"] else ""
            lines.append(("" if at else "Input", f"{column['name']} ({column['kind']}{levels})"))
    if as_json:
        console.print_json(facts)
    else:
        console.print_table(lines)


def export(path: Path, output: Path, format: str | None) -> None:
    """Write the model for another runtime."""
    check_outputs([output, range_path(output)], [path])
    model = load_model(path)
    if (format or output.suffix.lower().lstrip(".")) == "onnx":
        export_onnx(model, output)
    else:
        export_libsvm(model, output, console.note)
    console.say(f"Wrote {output} ({format_size(output.stat().st_size)}).")
