"""Summaries, condensed numbers, and learning in batches."""

import tracemalloc
import warnings
from itertools import product

import numpy as np
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC, SVR
from sklearnex.svm import SVC as FastSVC
from tables import encoded_split, split_table
from tasks import arguments, print_header, print_machine, print_row, timed

from corelet import Condenser, CoresetClassifier, CoresetSVC

SUMMARISED = ["bank_full", "credit_default", "magic04", "house_16H"]


def summary(X, y, size, seed):
    condenser = Condenser(size=size, summary=True, random_state=seed)
    return *condenser.fit_resample(X, y), condenser.sample_weight_


def boosted(rows, X_test, y_test):
    """AUC and log loss."""
    chances = HistGradientBoostingClassifier(random_state=0).fit(*rows).predict_proba(X_test)[:, 1]
    return 100 * roc_auc_score(y_test, chances), log_loss(y_test, chances)


def smooth(rows, X_test, y_test):
    """The AUC of logistic regression and of SVC, with weights of mean 1."""
    X, y, weight = rows
    learners = (each.fit(X, y, weight / weight.mean()) for each in (LogisticRegression(), SVC()))
    return [100 * roc_auc_score(y_test, each.decision_function(X_test)) for each in learners]


def summaries(options):
    names = ("Boosting's AUC", "Its log loss", "Logistic's AUC", "SVC's AUC", "Seconds")
    print_header("Table", "Rows", *names)
    closed = []
    for name in SUMMARISED:
        results = {"all": [], "500 random": [], "a summary of 500": []}
        for seed in range(options.seeds):
            X, X_test, y, y_test = encoded_split(name, options.data, seed)
            rows, seconds = timed(summary, X, y, 500, seed)
            results["all"].append(boosted((X, y), X_test, y_test))
            for key, own in (
                ("500 random", (X[:500], y[:500], np.ones(500))),
                ("a summary of 500", rows),
            ):
                results[key].append([*boosted(own, X_test, y_test), *smooth(own, X_test, y_test)])
            results["a summary of 500"][-1].append(seconds)
        means = {key: np.mean(runs, axis=0) for key, runs in results.items()}
        for key, mean in means.items():
            cells = [f"{value:.{3 if at == 1 else 1}f}" for at, value in enumerate(mean)]
            print_row(name, key, *cells, *[""] * (5 - len(cells)))
        whole, random, ours = (mean[:2] for mean in means.values())
        closed.append((ours - random) / (whole - random))
    print("\nGap closed: {:.0%} in AUC, {:.0%} in log loss.".format(*np.mean(closed, axis=0)))


def merging(options):
    names = ("Better part", "Union", "A summary", "With 100 real rows", "Cross-validated on itself")
    print_header("Table", *names)
    for name in SUMMARISED:
        results = []
        for seed in range(options.seeds):
            X, X_test, y, y_test = encoded_split(name, options.data, seed)
            first, second = (summary(X[at::2], y[at::2], 500, seed) for at in (0, 1))
            new = X[1:200:2], y[1:200:2], np.ones(100)
            joined = (
                [*map(np.concatenate, zip(first, more, strict=True))] for more in (second, new)
            )
            a, b, union, grown = (
                boosted(rows, X_test, y_test)[0] for rows in (first, second, *joined)
            )
            inner = cross_val_score(HistGradientBoostingClassifier(), *first[:2], scoring="roc_auc")
            results.append((max(a, b), union, a, grown, 100 * inner.mean()))
        print_row(name, *(f"{mean:.1f}" for mean in np.mean(results, axis=0)))


def ranking(options):
    print_header("Table", "Spearman, a summary of 400", "400 random rows")
    for name in SUMMARISED:
        X, X_test, y, y_test = encoded_split(name, options.data, 0)
        X, y, X_test, y_test = X[:10_000], y[:10_000], X_test[:4000], y_test[:4000]
        grid = list(product((0.1, 1, 10), np.array([0.1, 1, 10]) / X.var(axis=0).sum()))

        def scores(kind, rows, X_test=X_test, y_test=y_test, grid=grid):
            return [kind(C=C, gamma=gamma).fit(*rows).score(X_test, y_test) for C, gamma in grid]

        truth, results = scores(FastSVC, (X, y)), []
        for seed in range(options.seeds):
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
        "Kernel ridge": KernelRidge(alpha=0.1, kernel="rbf"),
        "SVR": SVR(C=10),
        "Forest": RandomForestRegressor(n_jobs=-1, random_state=0),
        "MLP": MLPRegressor(random_state=0),
    }
    print_header("Table", "Rows", *learners, "Seconds")
    for name in ("california", "kin40k", "elevators", "protein"):
        results, times = {}, []
        for seed in range(options.seeds):
            X, X_test, y, y_test = encoded_split(name, options.data, seed)
            X, X_test, y_test = X.astype(float), X_test[:4000].astype(float), y_test[:4000]
            condenser = Condenser(size=200, task="regression", random_state=seed)
            rows, seconds = timed(condenser.fit_resample, X, y)
            times.append(seconds)
            sets = {
                "200 condensed": rows,
                "200 real": (X[:200], y[:200]),
                "5,000 real": (X[:5000], y[:5000]),
            }
            for key, own in sets.items():
                scores = [
                    100 * clone(each).fit(*own).score(X_test, y_test) for each in learners.values()
                ]
                results.setdefault(key, []).append(scores)
        for key, runs in results.items():
            seconds = f"{np.mean(times):.1f}" if "condensed" in key else ""
            print_row(name, key, *(f"{mean:.1f}" for mean in np.mean(runs, axis=0)), seconds)


def in_batches(model, X, y, order):
    """The seconds of each of ten batches."""
    return [timed(model.partial_fit, X[batch], y[batch])[1] for batch in np.array_split(order, 10)]


def peak_of_a_batch(model, X, y):
    tracemalloc.start()
    model.partial_fit(X, y)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak


def updating(options, model=None):
    names = ("One fit", "Shuffled batches", "Sorted batches", "Batch 6, s", "Batch 10, s")
    print_header("Table", *names)
    for name in ("magic04", "electricity", "letter", "bank_full"):
        results = []
        for seed in range(options.seeds):
            X, X_test, y, y_test = encoded_split(name, options.data, seed)
            seeded = (model or CoresetSVC(C=10, split="auto")).set_params(random_state=seed)
            whole, shuffled, ordered = (clone(seeded) for _ in range(3))
            times = in_batches(shuffled, X, y, np.arange(len(y)))
            in_batches(ordered, X, y, np.argsort(X[:, 0], kind="stable"))
            fitted = whole.fit(X, y), shuffled, ordered
            results.append([*(100 * m.score(X_test, y_test) for m in fitted), times[5], times[9]])
        print_row(name, *(f"{mean:.2f}" for mean in np.mean(results, axis=0)))


def updating_automatic(options):
    updating(options, CoresetClassifier())


def memory(options):
    X, _, y, _ = encoded_split("bank_full", options.data, 0)
    model = CoresetSVC(random_state=0)
    peaks = [peak_of_a_batch(model, X[at::10], y[at::10]) for at in range(10)]
    print("\nPeak MB of each batch of bank_full:", ", ".join(f"{peak:.0f}" for peak in peaks))


def threshold(options):
    print_header("bank_full without duration", "F1", "Threshold")
    for choice in (None, "f1"):
        results = []
        for seed in range(options.seeds):
            X, X_test, y, y_test = split_table("bank_full", options.data, seed)
            model = CoresetClassifier(threshold=choice, random_state=seed).fit(
                X.drop(columns="duration"), y
            )
            results.append((f1_score(y_test, model.predict(X_test)), model.threshold_ or 0.5))
        print_row(f"threshold={choice!r}", *(f"{mean:.3f}" for mean in np.mean(results, axis=0)))


PARTS = {
    part.__name__: part
    for part in (
        summaries,
        merging,
        ranking,
        numbers,
        updating,
        updating_automatic,
        memory,
        threshold,
    )
}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS).parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in options.only:
        PARTS[part](options)
