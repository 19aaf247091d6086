"""Compiled C, the Python module and ONNX agree with ``predict``, for every kind of model."""

import ctypes
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import make_customers
from oracles import blobs
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline

import corelet
from corelet import (
    CoresetClassifier,
    CoresetODM,
    CoresetOneClassSVM,
    CoresetRegressor,
    CoresetSVC,
    CoresetSVR,
    TableEncoder,
    policy,
)

AWKWARD = 'a"b\'c */ ??/ \\ @ <script>\u00e9 """ #'
MODELS = {
    "two classes": (CoresetSVC(threshold=0.2), 2),
    "polynomial": (CoresetODM(kernel="poly", coef0=1, probability=True), 3),
    "linear": (CoresetSVC(kernel="linear", n_core=10), 3),
    "cells": (CoresetSVC(split="cells", probability=True), 4),
    "pairs": (CoresetSVC(split="pairs", kernel="matern", nu=2.5, probability=True), 4),
    "numbers": (CoresetSVR(n_core=20), 0),
    "numbers in cells": (CoresetSVR(split="cells", kernel="matern", nu=0.5), 0),
    "novelty": (CoresetOneClassSVM(nu=0.2), 0),
    "novelty in cells": (CoresetOneClassSVM(nu=0.2, split="cells"), 0),
    "automatic": (CoresetClassifier(), 3),
    "automatic, small": (CoresetClassifier("6kB", threshold="f1"), 2),
    "automatic numbers": (CoresetRegressor(), 0),
}
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    model, n_classes = MODELS[request.param]
    X, y = blobs(700, n_classes=n_classes or 2)
    y = y if n_classes else 100 * np.sin(X[:, 0]) + X[:, 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "CELL_ROWS", 100)
        patch.setattr(policy, "NUMBER_CELL_ROWS", 100)
        return model.set_params(random_state=0).fit(X[:400], y[:400]), X[400:]


def compiled(model, folder):
    corelet.export(model, folder / "m.c")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC"]
    subprocess.run(
        ["cc", *flags, "-include", "m.h", "m.c", "-lm", "-o", "m.so"], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "m.so"))


def c_answers(library, model, rows):
    """Predictions, and probabilities if there are any."""
    is_number = hasattr(model, "predict_interval")
    library.m_predict.restype = ctypes.c_double if is_number else ctypes.c_int
    rows = [np.ascontiguousarray(row, float).ctypes for row in rows]
    answers = np.array([library.m_predict(row) for row in rows])
    if not hasattr(model, "predict_proba"):
        return model.classes_[answers] if hasattr(model, "classes_") else answers, None
    chances = np.empty((len(rows), len(model.classes_)))
    for row, out in zip(rows, chances, strict=True):
        library.m_probabilities(row, out.ctypes)
    return model.classes_[answers], chances


def python_answers(model, rows, folder):
    """From a process that cannot import anything but NumPy."""
    corelet.export(model, folder / "m.py")
    code = """import pickle, sys
sys.modules.update(dict.fromkeys(["corelet", "scipy", "sklearn", "polars", "pandas", "numba"]))
import m
rows = pickle.load(sys.stdin.buffer)
chances = m.predict_proba(rows) if hasattr(m, "predict_proba") else None
pickle.dump((m.predict(rows), chances), sys.stdout.buffer)"""
    command = [sys.executable, "-c", code]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(rows), cwd=folder))


def onnx_answers(model, X, folder):
    corelet.export(model, folder / "m.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(str(folder / "m.onnx"))
    kind = np.float32 if "float" in session.get_inputs()[0].type else np.float64
    results = session.run(None, {"X": X.astype(kind)})
    return results[0].ravel(), results[2] if hasattr(model, "predict_proba") else None


def assert_agrees(model, X, answers, chances):
    if hasattr(model, "predict_interval"):
        np.testing.assert_allclose(answers, model.predict(X), atol=0.02)
    else:
        assert (answers != model.predict(X)).sum() <= 1  # A near tie.
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(chances, model.predict_proba(X), atol=2e-3)


@needs_compiler
def test_c(fitted, tmp_path):
    model, X = fitted
    assert_agrees(model, X, *c_answers(compiled(model, tmp_path), model, X))


def test_python(fitted, tmp_path):
    model, X = fitted
    assert_agrees(model, X, *python_answers(model, X, tmp_path))


def test_onnx(fitted, tmp_path):
    model, X = fitted
    assert_agrees(model, X, *onnx_answers(model, X, tmp_path))


def test_pictures_and_wide_sparse_rows(tmp_path):
    X, y = load_digits(n_class=3, return_X_y=True)
    model = CoresetClassifier(image_shape=(8, 8), random_state=0).fit(X[::2], y[::2])
    assert_agrees(model, X, *python_answers(model, X, tmp_path))
    assert_agrees(model, X, *onnx_answers(model, X, tmp_path))
    with pytest.raises(ValueError, match="pictures"):
        corelet.export(model, tmp_path / "m.c")
    X = np.pad(X, ((0, 0), (0, policy.SPARSE_FEATURES)))
    model = CoresetClassifier(random_state=0).fit(sparse.csr_matrix(X[::2]), y[::2])
    assert_agrees(model, X, *python_answers(model, X, tmp_path))
    assert_agrees(model, X, *onnx_answers(model, X, tmp_path))


@needs_compiler
@pytest.mark.parametrize("automatic", [False, True])
def test_a_tables_encoding_goes_along_and_its_text_stays_text(automatic, tmp_path):
    table = make_customers(400).drop(columns=["customer_id", "remark", "member"])
    table = table.replace({"Köln": AWKWARD, "gold": AWKWARD}).rename(columns={"age": AWKWARD})
    table.loc[::9, "income"], y = np.nan, table.pop("plan")
    model = make_pipeline(TableEncoder(), CoresetSVC(probability=True, random_state=0))
    model = (CoresetClassifier(random_state=0) if automatic else model).fit(table, y)
    columns = {name: cells.tolist() for name, cells in table.items()}
    assert_agrees(model, table, *python_answers(model, columns, tmp_path))

    library = compiled(model, tmp_path)
    for name, texts in (("m_columns", table.columns), ("m_labels", model.classes_)):
        assert [
            text.decode() for text in (ctypes.c_char_p * len(texts)).in_dll(library, name)
        ] == list(texts)
    library.m_level.restype = ctypes.c_long
    rows = table.assign(
        city=[library.m_level(2, city.encode()) for city in table.city],
        joined=(pd.to_datetime(table.joined) - pd.Timestamp(0)).dt.days,
    )
    assert_agrees(model, table, *c_answers(library, model, rows.to_numpy(float)))


def test_the_message_names_the_format(cli):
    np.savez("data.npz", **dict(zip("Xy", blobs(100), strict=True)))
    cli("train data.npz -o m.corelet")
    for arguments, name in (("m.c", "C99"), ("m.py", "Python"), ("n.c --format libsvm", "LIBSVM")):
        assert name in cli(f"export m.corelet -o {arguments}").out


def test_the_module_reads_decimal_commas_and_unnamed_columns(cli, tmp_path):
    X, y = blobs(200)
    table = pd.DataFrame(
        {
            "a": [f"{40 + a:.3f}" for a in X[:, 0]],
            "b": [f"{b:.2f}".replace(".", ",") for b in X[:, 1]],
        }
    )
    table.assign(y=y).to_csv("data.csv", sep=";", index=False)
    cli("train data.csv --decimal , --proba -o m.corelet")
    model = corelet.load("m.corelet")
    assert_agrees(model, table, *python_answers(model, table.to_dict("list"), tmp_path))
    X[::7, 0] = np.nan
    model = CoresetClassifier(random_state=0).fit(X, y)
    assert_agrees(model, X, *python_answers(model, X, tmp_path))
