"""Summaries and condensed sets, scored on untouched test rows beside their baselines."""

from itertools import product

import numpy as np
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC
from tables import NUMBERS, encoded_split, split_table
from tasks import SEEDS, load_task, print_header, print_row, timed

from corelet import Condenser, TableEncoder
from corelet.condense.learners import PANEL, learners_for

SUMMARISED = ["bank_full", "credit_default", "magic04", "house_16H"]


def summary(X, y, size, seed, **settings):
    condenser = Condenser(size=size, summary=True, random_state=seed, **settings)
    return *condenser.fit_resample(X, y), condenser.sample_weight_


def boosted(rows, X_test, y_test):
    """AUC and log loss."""
    proba = HistGradientBoostingClassifier(random_state=0).fit(*rows).predict_proba(X_test)[:, 1]
    return 100 * roc_auc_score(y_test, proba), log_loss(y_test, proba)


def summary_figures(name, data, seed):
    """For all rows, random ones and both summaries. The distance of the first is the test rows'."""
    X, X_test, y, y_test = split_table(name, data, seed)
    encode = TableEncoder().fit(X).transform
    made = [timed(summary, X, y, 500, seed, synthetic=own) for own in (False, True)]
    sets = [((X, y, np.ones(len(y))), 0), ((X[:500], y[:500], np.ones(500)), 0), *made]
    X_test, search = encode(X_test), NearestNeighbors(n_neighbors=1).fit(encode(X))
    for (rows, labels, weight), seconds in sets:
        rows = encode(rows)
        linear = LogisticRegression(max_iter=300).fit(rows, labels, weight / weight.mean())
        distances = search.kneighbors(X_test if len(rows) == len(X) else rows)[0]
        yield (
            *boosted((rows, labels, weight), X_test, y_test),
            100 * roc_auc_score(y_test, linear.decision_function(X_test)),
            np.percentile(distances, 5),
            seconds,
        )


def summaries(options):
    names = ("Boosting's AUC", "Its log loss", "Logistic's AUC", "Distance", "Seconds")
    print_header("Table", "Rows", *names)
    closed = []
    for name in SUMMARISED:
        means = np.mean([list(summary_figures(name, options.data, seed)) for seed in SEEDS], axis=0)
        for title, row in zip(("all", "random", "summary", "synthetic"), means, strict=True):
            print_row(name, title, *map(format, row, (".1f", ".3f", ".1f", ".2f", ".1f")))
        closed.append((means[2:, 0] - means[1, 0]) / (means[0, 0] - means[1, 0]))
    print(
        "\nOf boosting's gap in AUC between random rows and all rows, a summary closes {:.0%} "
        "and a synthetic one {:.0%}.".format(*np.mean(closed, axis=0))
    )


def merging(options):
    print_header("Table", "Better half", "Both halves", "One half, cross-validated on itself")
    for name in SUMMARISED:
        X, X_test, y, y_test = encoded_split(name, options.data, 0)
        first, second = (summary(X[at::2], y[at::2], 500, 0) for at in (0, 1))
        both = [*map(np.concatenate, zip(first, second, strict=True))]
        *halves, union = (boosted(rows, X_test, y_test)[0] for rows in (first, second, both))
        inner = cross_val_score(HistGradientBoostingClassifier(), *first[:2], scoring="roc_auc")
        print_row(name, *(f"{own:.1f}" for own in (max(halves), union, 100 * inner.mean())))


def ranking(options):
    from sklearnex.svm import SVC as FastSVC

    print_header("Table", "Spearman, a summary of 400", "400 random rows")
    for name in SUMMARISED:
        X, X_test, y, y_test = encoded_split(name, options.data, 0)
        X, y, X_test, y_test = X[:10_000], y[:10_000], X_test[:4000], y_test[:4000]
        grid = list(product((0.1, 1, 10), np.array([0.1, 1, 10]) / X.var(axis=0).sum()))

        def scores(kind, rows, X_test=X_test, y_test=y_test, grid=grid):
            return [kind(C=C, gamma=gamma).fit(*rows).score(X_test, y_test) for C, gamma in grid]

        truth, results = scores(FastSVC, (X, y)), []
        for seed in SEEDS:
            random = X[seed::25], y[seed::25], np.full(len(y[seed::25]), 25)
            results.append(
                [
                    spearmanr(truth, scores(SVC, rows))[0]
                    for rows in (summary(X, y, 400, seed), random)
                ]
            )
        print_row(name, *(f"{mean:.2f}" for mean in np.mean(results, axis=0)))


def numbers(options):
    learners = {
        "Boosting": HistGradientBoostingRegressor(random_state=0),
        "Ridge": Ridge(),
        "Kernel ridge": KernelRidge(alpha=0.1, kernel="rbf"),
    }
    print_header("Table", "Rows", *learners, "Seconds")
    for name in NUMBERS:
        results = {}
        for seed in SEEDS:
            X, X_test, y, y_test = encoded_split(name, options.data, seed)
            X, X_test, y_test = X.astype(float), X_test[:4000].astype(float), y_test[:4000]
            settings = {"size": 200, "task": "regression", "random_state": seed}
            sets = {"random": ((X[:200], y[:200]), 0)}
            sets["default"] = timed(Condenser(**settings).fit_resample, X, y)
            if not seed:
                sets['`target="ridge"`'] = timed(
                    Condenser(target="ridge", **settings).fit_resample, X, y
                )
            for title, (rows, seconds) in sets.items():
                scores = (100 * own.fit(*rows).score(X_test, y_test) for own in learners.values())
                results.setdefault(title, []).append([*scores, seconds])
        for title, runs in results.items():
            print_row(name, title, *(f"{mean:.1f}" for mean in np.mean(runs, axis=0)))


def for_svc(options):
    print_header("Task", "Rows for each class", "Accuracy", "Seconds")
    for name, per_class in product(("fashion", "mnist"), (1, 10)):
        task = load_task(name, options.data)
        condenser = Condenser(per_class, SVC(C=10), random_state=0)
        rows, seconds = timed(condenser.fit_resample, task.X, task.y)
        accuracy = 100 * SVC(C=10).fit(*rows).score(task.X_test, task.y_test)
        print_row(name, per_class, f"{accuracy:.2f}", f"{seconds:.0f}")


def score_one(learner, rows, task):
    if "random_state" in learner.get_params():
        learner.set_params(random_state=0)
    return 100 * balanced_accuracy_score(task.y_test, learner.fit(*rows).predict(task.X_test))


def for_panel(options):
    print_header("Task", "Rows", *PANEL, "Mean")
    for name in ("ijcnn1", "covtype", "mnist"):
        task = load_task(name, options.data)
        classes = [task.X[task.y == label] for label in np.unique(task.y)]
        labels, rng = np.repeat(np.unique(task.y), 10), np.random.default_rng(0)
        centres = [KMeans(10, random_state=0).fit(X).cluster_centers_ for X in classes]
        sets = {
            "`Condenser`": Condenser(10, random_state=0).fit_resample(task.X, task.y),
            "k-means": (np.vstack(centres), labels),
            "random": (np.vstack([rng.choice(X, 10, replace=False) for X in classes]), labels),
        }
        for title, rows in sets.items():
            scores = [score_one(own, rows, task) for own in learners_for(None).values()]
            print_row(name, title, *(f"{score:.1f}" for score in (*scores, np.mean(scores))))
