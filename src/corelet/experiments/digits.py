"""The demo: both jobs on scikit-learn's bundled digits."""

import time
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from corelet.estimators.classifiers import CoresetSVC
from corelet.estimators.condenser import Condenser
from corelet.estimators.matching import GradientMatching
from corelet.experiments.results import Results, Table


def run() -> Results:
    """Two tables, scored on the same 450 test digits."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

    def trained(name: str, model: Any) -> list[str]:
        model.fit(X, y)  # The first fit also loads compiled code.
        started = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - started
        size = len(model.support_ if isinstance(model, SVC) else model.core_points_)
        return [name, str(size), f"{model.score(X_test, y_test):.1%}", f"{seconds:.2f}"]

    rows = [
        trained("SVC", SVC(C=10)),
        trained("CoresetSVC, n_core=100", CoresetSVC(C=10, n_core=100, random_state=0)),
        trained(
            "CoresetSVC, n_core=30, refine=True",
            CoresetSVC(C=10, n_core=30, refine=True, random_state=0),
        ),
    ]
    yield Table(f"Train on {len(y):,} digits", ["Model", "Points", "Accuracy", "Seconds"], rows)

    def random_rows(per_class: int) -> tuple[Any, Any]:
        drawn = np.concatenate([np.flatnonzero(y == digit)[:per_class] for digit in range(10)])
        return X[drawn], y[drawn]

    sets = {
        "random, 1 per class": random_rows(1),
        "GradientMatching, 1 per class": GradientMatching(random_state=0).fit_resample(X, y),
        "Condenser, 1 per class": Condenser(1, SVC(C=10), random_state=0).fit_resample(X, y),
        "random, 5 per class": random_rows(5),
        "Condenser, 5 per class": Condenser(5, SVC(C=10), random_state=0).fit_resample(X, y),
        "all rows": (X, y),
    }
    rows = [
        [name, f"{len(few[1]):,}", f"{SVC(C=10).fit(*few).score(X_test, y_test):.1%}"]
        for name, few in sets.items()
    ]
    yield Table(
        "Condense them, then fit SVC on the result", ["Training set", "Rows", "Accuracy"], rows
    )
