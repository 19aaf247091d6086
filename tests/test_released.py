"""What release 0.1.0 offered and stored still works. Its fixtures are never regenerated."""

import inspect
import json
import pickle
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import typer
from scipy import sparse

import corelet
from corelet.cli.app import app

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
X = np.array(EXPECTED["X"])[:8]
ROWS = {
    "svc-frame": pd.DataFrame(X, columns=list("pqrs")),
    "svc-sparse": sparse.hstack([sparse.csr_matrix(X), sparse.csr_matrix((8, 5000))]).tocsr(),
    "table": pd.DataFrame(EXPECTED["table"]),
}


def check_answers(name, model):
    for what, expected in EXPECTED["answers"][name].items():
        found = getattr(model, what)
        found = found(ROWS.get(name, X)) if callable(found) else found
        if what == "predict":
            assert found.tolist() == expected
        else:
            np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.corelet")), ids=lambda path: path.stem)
def test_model_files_open(path):
    check_answers(path.stem, corelet.load(path))


@pytest.mark.parametrize("file", ["models.pickle", "models.joblib"])
def test_pickles_open_and_can_be_stored_again(file, tmp_path):
    for name, model in joblib.load(FOLDER / file).items():
        check_answers(name, model)
        again = pickle.dumps(model)
        assert not re.search(rb"corelet\.\w", again), name
        check_answers(name, pickle.loads(again))
        if (FOLDER / f"{name}.corelet").exists():
            corelet.save(model, tmp_path / "m")
            check_answers(name, corelet.load(tmp_path / "m"))


def test_old_pickles_still_certify_and_fit():
    models = pickle.loads((FOLDER / "models.pickle").read_bytes())
    rows = np.array(EXPECTED["X"]), np.array(EXPECTED["y"])
    assert models["matching"].certificate(*rows)["made_of"]
    assert models["csvrg"].certificate(*rows)["H"] > 0
    assert models["unfitted"].fit(*rows).score(*rows) > 0.7
    assert models["odm"].set_params(warm_start=True).fit(*rows).score(*rows) > 0.6


def test_a_pickle_opens_before_corelet_is_imported():
    code = f"import pickle; print(len(pickle.load(open({str(FOLDER / 'models.pickle')!r}, 'rb'))))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == len(EXPECTED["answers"])


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_signatures_only_grow(name):
    now = inspect.signature(reduce(getattr, name.split("."), corelet)).parameters
    for position, (argument, kind, default) in enumerate(INTERFACE["signatures"][name]):
        assert now[argument].kind.name == kind
        assert default is None or repr(now[argument].default) == default
        assert kind == "KEYWORD_ONLY" or list(now)[position] == argument
    released = {argument for argument, _, _ in INTERFACE["signatures"][name]}
    assert all(p.default is not p.empty for p in now.values() if p.name not in released)


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags_only_grow(command):
    parameters = typer.main.get_command(app).commands[command].params
    now = {flag: str(p.default) for p in parameters for flag in p.opts + p.secondary_opts}
    assert INTERFACE["flags"][command].items() <= now.items()


LIGHT = """
import sys
sys.modules["pandas"] = None  # scikit-learn imports pandas where it can, and pandas PyArrow.
import corelet, numba, numpy
from numba.core.dispatcher import Dispatcher
for path, width in zip(sys.argv[1:], (4, 4, 2)):
    corelet.load(path).predict(numpy.ones((5, width)))
ours = [m for name, m in sys.modules.items() if name.startswith("corelet")]
loops = [f for m in ours for f in vars(m).values() if isinstance(f, Dispatcher)]
n_compiled = sum(len(loop.signatures) for loop in loops)
print(*{"polars", "pyarrow", "matplotlib"} & set(sys.modules), n_compiled)
"""


def test_predicting_from_an_array_imports_no_reader_and_compiles_nothing(cli, customers):
    customers[["age", "income", "plan"]].to_csv("t.csv", index=False)
    cli("train t.csv -o table.corelet")
    files = FOLDER / "svc.corelet", FOLDER / "matrix.corelet", "table.corelet"
    assert subprocess.check_output([sys.executable, "-c", LIGHT, *files], text=True) == "0\n"
