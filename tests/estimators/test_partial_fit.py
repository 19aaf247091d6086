"""Learning from later batches."""

import numpy as np
import pandas as pd
import pytest
from helpers.datasets import blobs, later_customers, make_customers
from sklearn.base import clone, is_classifier

import corelet
from corelet import CoresetClassifier, CoresetODM, CoresetRegressor, CoresetSVC, CoresetSVR


@pytest.mark.parametrize("kind", [CoresetSVC, CoresetODM, CoresetSVR, CoresetRegressor])
def test_sorted_batches_forget_nothing_and_keep_few_rows(kind, monkeypatch, tmp_path):
    monkeypatch.setattr("corelet.data.kept_rows.KEPT_ROWS", 300)
    monkeypatch.setattr("corelet.data.kept_rows.KEPT_PER_CLASS", 100)
    X, y = blobs(2000, n_classes=3)
    y = np.sin(X[:, 0]) + X[:, 1] if kind in (CoresetSVR, CoresetRegressor) else y
    model, order = kind(random_state=0), np.argsort(X[:1500, 0])
    for batch in np.array_split(order, 3):
        corelet.save(model.partial_fit(X[batch], y[batch]), tmp_path / "m")
        model = corelet.load(tmp_path / "m")
        assert len(model.kept_rows_.y) < 360
    assert model.kept_rows_.weight.sum() == pytest.approx(1500, rel=0.25)
    whole = kind(random_state=0).fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > whole.score(X[1500:], y[1500:]) - 0.03


@pytest.mark.parametrize("kind", [CoresetSVR, CoresetRegressor])
@pytest.mark.parametrize("shape", [(60,), (60, 1), (60, 2)])
def test_predictions_have_the_shape_of_the_targets(kind, shape):
    X, _ = blobs(60)
    y = X[:, : np.prod(shape) // 60].reshape(shape)
    assert kind(random_state=0).partial_fit(X, y).predict(X).shape == shape


def test_new_categories_and_classes_in_a_frame():
    first, later = (
        t.drop(columns=["remark", "customer_id"]) for t in (make_customers(), later_customers())
    )
    model = CoresetClassifier(random_state=0)
    for table in (first, later):
        model.partial_fit(table.drop(columns="plan"), table.plan)
    assert model.classes_.tolist() == ["Arctic", "basic", "gold"]
    both = pd.concat([first, later])
    assert model.score(both, both.plan) > 0.95


def test_later_batches_may_have_gaps_and_late_columns_are_named():
    X, y = blobs(120)
    model = CoresetClassifier(random_state=0).partial_fit(X[:60], y[:60])
    model.partial_fit(np.where(X > 2, np.nan, X)[60:], y[60:])
    assert len(model.kept_rows_.y) == 120
    table, model = pd.DataFrame(X).add_prefix("x"), CoresetClassifier(random_state=0)
    with pytest.warns(UserWarning, match="empty"):
        model.partial_fit(table[:60].assign(x0=np.nan), y[:60])
    with pytest.warns(UserWarning, match="first batch left out 'x0'"):
        model.partial_fit(table[60:], y[60:])


def towns(n_rows, seed, names=("Oslo", "Rome"), shift=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"town": rng.choice(names, n_rows), "age": rng.normal(shift, 1, n_rows)})
    X["income"] = rng.exponential(size=n_rows)
    return X, X["income"] + (X["town"] == "Oslo") + rng.normal(0, 0.3, n_rows)


@pytest.mark.filterwarnings("ignore:This model kept no rows")
@pytest.mark.parametrize(
    "model",
    [CoresetRegressor(), CoresetClassifier(class_weight="balanced")],
    ids=["regressor", "classifier"],
)
def test_drift_is_of_the_real_rows_though_core_points_stood_in_for_them(model):
    batches = [towns(1500, 0), towns(100, 1, ("Oslo", "Rome", "Bern")), towns(800, 2, shift=8)]
    model = clone(model).set_params(effort="fast", random_state=0)
    for X, y in batches:
        learn = model.partial_fit if hasattr(model, "model_") else model.fit
        learn(X, y > 2.5 if is_classifier(model) else y)
    all_rows = pd.concat([X for X, _ in batches])
    assert max(model.drift(all_rows).values()) < 0.01
    assert model.drift(towns(500, 3, shift=-3)[0])["age"] > 1
