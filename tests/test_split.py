from itertools import combinations

import numpy as np
import pytest
from oracles import blobs
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import corelet
from corelet import CoresetSVC, policy
from corelet.model import Cells, Pairs
from corelet.model.archive import read_archive
from corelet.rows import from_arrays
from corelet.rows.block import distinct


@pytest.fixture
def small_cells(monkeypatch):
    monkeypatch.setattr(policy, "CELL_ROWS", 100)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_cells_that_learn_from_all_rows_are_the_unsplit_machine(loss, monkeypatch):
    monkeypatch.setattr(policy, "CELL_ROWS", 50)
    monkeypatch.setattr(policy, "CELL_WIDENING", 3)
    X, y = blobs(150, n_classes=3)
    whole, split = (
        CoresetSVC(3, loss=loss, split=kind, tol=1e-7, random_state=0).fit(X, y)
        for kind in (None, "cells")
    )
    assert len(split.model_.machine.parts) == 3
    np.testing.assert_allclose(split.decision_function(X), whole.decision_function(X), atol=2e-3)


def test_each_cell_is_the_machine_of_its_own_rows(small_cells, monkeypatch):
    from corelet.training import cells

    made, partition = [], cells.partition
    monkeypatch.setattr(
        cells, "partition", lambda *given: made.append(partition(*given)) or made[-1]
    )
    X, y = blobs(600, spread=0.7)
    # A small table's rows are put in an order that their values fix, so positions refer to that.
    ordered = distinct(from_arrays(X, y).collect())
    X, y = ordered.X, ordered.y
    settings = {"C": 3, "gamma": 0.3, "tol": 1e-7, "random_state": 0}
    model = CoresetSVC(split="cells", **settings).fit(X, y)
    homes = cdist(X, model.model_.machine.centres).argmin(axis=1)
    assert len(made[0].members) > 3
    for cell, rows in enumerate(made[0].members):
        own = homes == cell
        assert set(np.flatnonzero(own)) <= set(rows)
        if len(set(y[rows])) == 1:
            assert (model.predict(X[own]) == y[rows[0]]).all()
            continue
        plain = CoresetSVC(**settings).fit(X[rows], y[rows])
        np.testing.assert_allclose(
            model.decision_function(X[own]), plain.decision_function(X[own]), atol=5e-3
        )


def test_each_pair_is_the_machine_of_its_two_classes():
    X, y = blobs(450, n_classes=3)
    settings = {"C": 3, "gamma": 0.3, "tol": 1e-6, "random_state": 0}
    model = CoresetSVC(split="pairs", **settings).fit(X, y)
    worst = np.full((len(X), 3), np.inf)
    for a, b in combinations(range(3), 2):
        own = np.isin(y, (a, b))
        margin = CoresetSVC(**settings).fit(X[own], y[own]).decision_function(X)
        worst[:, a], worst[:, b] = np.minimum(worst[:, a], -margin), np.minimum(worst[:, b], margin)
    np.testing.assert_allclose(model.decision_function(X), worst, atol=0.02)


@pytest.mark.parametrize(("split", "kind"), [("cells", Cells), ("pairs", Pairs)])
def test_a_split_model_does_what_a_plain_one_does(split, kind, small_cells, tmp_path):
    X, y = blobs(900, n_classes=3)
    X[:4], y[:4] = X[:4] * 0.1 + 9, 3
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = CoresetSVC(3, gamma=0.3, split=split, probability=True, random_state=0)
    model.fit(sparse.csr_matrix(X), y, weight)
    assert isinstance(model.model_.machine, kind)
    assert (model.predict(X[:4]) == 3).all()
    assert model.score(X, y) > SVC(C=3, gamma=0.3).fit(X, y).score(X, y) - 0.03
    assert (model.predict_proba(X).argmax(axis=1) == model.predict(X)).all()
    corelet.save(model, path := tmp_path / "m.corelet")
    assert read_archive(path, lambda fields: fields["version"]) == 2
    np.testing.assert_array_equal(corelet.load(path).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="split"):
        model.certificate(X, y)


@pytest.mark.parametrize("split", ["cells", "pairs"])
def test_dask_gives_a_split_model_as_good(split, small_cells):
    da = pytest.importorskip("dask.array")
    X, y = blobs(900, n_classes=3)
    local = CoresetSVC(3, split=split, random_state=0).fit(X, y)
    spread = CoresetSVC(3, split=split, random_state=0)
    spread.fit(da.from_array(X, (300, -1)), da.from_array(y, 300))
    assert np.mean(spread.predict(X) == local.predict(X)) > 0.98


def test_split_from_the_command_line(cli, customers, small_cells):
    summary = cli("train customers.csv --label plan --split cells -o m.corelet --json").json()
    assert summary["split"] == "cells"
    assert cli("inspect m.corelet --json").json()["split"] == "cells"
    assert "split" in cli("export m.corelet -o m.txt --format libsvm", status=1).err
