"""The demo: a raw table goes to a small model, and to a small table."""

import time
from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from corelet.estimators.automatic import CoresetClassifier
from corelet.estimators.condenser import Condenser
from corelet.estimators.table_encoder import TableEncoder
from corelet.experiments.results import Results, Table
from corelet.model_file import file_size
from corelet.rows.memory import format_size

_TRAINING_ROWS, _TEST_ROWS = 8000, 4000


def made_up_customers(n_rows: int) -> tuple[pl.DataFrame, Any]:
    """A table of numbers, gaps, a category and a date, and whether each customer left."""
    rng = np.random.default_rng(0)
    age, days = rng.integers(18, 80, n_rows), rng.integers(0, 1500, n_rows)
    bill, calls = rng.lognormal(3.5, 0.6, n_rows).round(2), rng.poisson(2, n_rows)
    plan = rng.choice(["basic", "family", "gold"], n_rows)
    odds = np.log(bill / 40) * np.where(plan == "basic", 3, 1) + 0.5 * calls * (days > 900)
    odds += np.square((age - 50) / 18) - 2
    bill[rng.random(n_rows) < 0.05] = np.nan
    joined = np.datetime64("2021-01-01") + days
    table = pl.DataFrame({"age": age, "bill": bill, "calls": calls, "plan": plan, "joined": joined})
    return table, np.where(odds > 0.5 * rng.logistic(size=n_rows), "left", "stayed")


def run() -> Results:
    """Two tables, scored on the same test rows."""
    whole, answers = made_up_customers(_TRAINING_ROWS + _TEST_ROWS)
    table, test = whole[:_TRAINING_ROWS], whole[_TRAINING_ROWS:]
    y, y_test = np.split(answers, [_TRAINING_ROWS])
    encoder = TableEncoder().fit(table)

    def scored(model: Any) -> list[str]:
        rows = test if isinstance(model, CoresetClassifier) else encoder.transform(test)
        auc = roc_auc_score(y_test, model.decision_function(rows))
        return [f"{model.score(rows, y_test):.1%}", f"{auc:.3f}"]

    def boosted(rows: Any, *labels_and_weights: Any) -> Any:
        booster = HistGradientBoostingClassifier(random_state=0)
        return booster.fit(encoder.transform(rows), *labels_and_weights)

    started = time.perf_counter()
    small = CoresetClassifier(max_size="8kB", random_state=0).fit(table, y)
    seconds = time.perf_counter() - started
    svc, booster = SVC().fit(encoder.transform(table), y), boosted(table, y)
    size = f"{len(small.core_points_)} points, {format_size(file_size(small))}"
    lines = [
        ['CoresetClassifier(max_size="8kB")', *scored(small), size],
        ["HistGradientBoostingClassifier", *scored(booster), f"{booster.n_iter_} trees"],
        ["SVC", *scored(svc), f"{len(svc.support_):,} points"],
    ]
    shares = sorted(zip(small.feature_importances_, table.columns, strict=True), reverse=True)
    note = f"Ours took {seconds:.1f} s, and goes by " + ", ".join(f"{n} {s:.0%}" for s, n in shares)
    title = f"A raw table of {len(y):,} made-up customers ({', '.join(table.columns)}) to a model"
    yield Table(title, ["Model", "Accuracy", "AUC", "Size"], lines, [f"{note}."])

    condenser = Condenser(size=300, summary=True, random_state=0)
    summary = *condenser.fit_resample(table, y), condenser.sample_weight_
    lines = [
        ["all 8,000 rows", *scored(booster)],
        ["Condenser(size=300, summary=True)", *scored(boosted(*summary))],
        ["300 random rows", *scored(boosted(table[:300], y[:300]))],
    ]
    yield Table("The same table to a small one", ["Boosting, fitted on", "Accuracy", "AUC"], lines)
