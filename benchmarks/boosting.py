"""The automatic models beside boosting: on 40 tables, with columns of noise, and on many rows."""

import timeit
from functools import cache

import numpy as np
import pandas as pd
from learners import LEARNERS, loss, n_bytes, ours
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from tables import LARGE, SUITE, load_table, sampled_split
from tasks import geometric_mean, load_task, print_header, print_row, stored, timed

SMALLEST = ["pima", "credit_g", "maternal_health", "concrete", "insurance", "airfoil", "fiat500"]
SMALLEST += ["mic", "splice", "students_dropout"]


@cache
def warm_up(method):
    """Every library loads its code before the clock starts."""
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(100 if method == "RealMLP" else 5000, 3))
    )
    X = X.add_prefix("c").assign(kind=pd.Categorical(np.arange(len(X)) % 30))
    for y in (np.sin(3 * X.c0 * X.c1), 1 * (X.c0 > X.c1)):
        LEARNERS[method](X, y.to_numpy(), 0).predict(X)


def measure(method, X, X_test, y, y_test, seed, **settings):
    """The loss, the seconds of the fit, the bytes, and the seconds to predict."""
    warm_up(method)
    model, seconds = timed(LEARNERS[method], X, y, seed, **settings)
    return loss(model, X_test, y_test), seconds, n_bytes(model), timed(model.predict, X_test)[1]


def results_of(options, names, methods):
    """Shape (tables, methods, measures)."""

    def on_table(name, method):
        if (name, method) == ("krk_chess", "CatBoost"):  # It had not ended after eight minutes.
            return [np.nan] * 4
        return stored(
            options,
            f"{name} {method}",
            lambda: measure(method, *sampled_split(name, options.data), 0),
        )

    return np.array([[on_table(name, method) for method in methods] for name in names])


def compare(results, methods, peers, title):
    titles = [f"{what} over {peer}'s" for peer in peers for what in ("Loss", "Median", "Time")]
    print_header(title, *titles, "Fit, s", "Size, kB")
    for at, method in enumerate(methods):
        cells = []
        for peer in peers:
            losses, times = (results[:, at, :2] / results[:, methods.index(peer), :2]).T
            cells += [f"{geometric_mean(losses):.3f}", f"{np.nanmedian(losses):.3f}"]
            cells += [f"{geometric_mean(times):.2f}"]
        _, seconds, size, _ = geometric_mean(results[:, at])
        print_row(method, *cells, f"{seconds:.2f}", f"{size / 1000:,.0f}")


def tables(options):
    methods = ["LightGBM", "CatBoost", "fast", "best"]
    groups = {"The suite's 23 tables": SUITE, "The 17 large tables": LARGE}
    for title, names in groups.items():
        compare(results_of(options, names, methods), methods, methods[:2], title)
    print_header("Table", *(f"{method}: loss, s" for method in methods))
    for name, row in zip(SUITE + LARGE, results_of(options, SUITE + LARGE, methods), strict=True):
        print_row(name, *("" if np.isnan(own[0]) else f"{own[0]:.4f}, {own[1]:.1f}" for own in row))


def networks(options):
    methods = ["LightGBM", "CatBoost", "RealMLP", "fast", "best"]
    compare(results_of(options, SMALLEST, methods), methods, methods[:1], "The ten smallest")


def noise(options):
    def noisy(name, method):
        X, X_test, *targets = sampled_split(name, options.data)
        rng, names = np.random.default_rng(0), [f"noise{at}" for at in range(250)]
        parts = (
            own.join(pd.DataFrame(rng.normal(size=(len(own), 250)), own.index, names))
            for own in (X, X_test)
        )
        return measure(method, *parts, *targets, 0)

    methods = ["LightGBM", "fast", "best"]
    print_header("With 250 columns of noise", *(f"{method}: loss, s" for method in methods))
    for name in ("california", "magic04", "bank_churn"):
        row = (
            stored(options, f"noisy {name} {m}", lambda m=m, n=name: noisy(n, m)) for m in methods
        )
        print_row(name, *(f"{own[0]:.4f}, {own[1]:.1f}" for own in row))


def threshold_rules(n_rows, seed):
    """Forty rules, each of three thresholds on 20 normal columns, add up to a class's log odds."""
    rules, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    X, score = rng.normal(size=(n_rows, 20)).astype(np.float32), np.zeros(n_rows)
    for _ in range(40):
        columns, signs = rules.choice(20, 3, replace=False), rules.choice([-1, 1], 3)
        holds = (signs * X[:, columns] > rules.normal(size=3) * 0.6).all(axis=1)
        score += 5 * rules.normal() * holds
    return X, 1 * (score - np.median(score[:50_000]) + rng.logistic(size=n_rows) > 0)


def rules(options):
    def on_rules(n_rows, method, settings):
        X, y = threshold_rules(n_rows + 100_000, 0)
        return measure(method, X[100_000:], X[:100_000], y[100_000:], y[:100_000], 0, **settings)

    print_header("Rows", "Model", "Loss", "Fit, s", "Predicting 100,000 rows, s")
    for n_rows in (100_000, 1_000_000):
        for method, own in (("LightGBM", {}), ("fast", {}), ("fast", {"n_jobs": 1}), ("best", {})):
            title, job = method + ", one thread" * bool(own), (n_rows, method, own)
            row = stored(options, f"rules {n_rows} {title}", lambda job=job: on_rules(*job))
            print_row(f"{n_rows:,}", title, f"{row[0]:.4f}", f"{row[1]:.1f}", f"{row[3]:.2f}")


def predicting(options):
    ratios, lone = [], []
    for name in SUITE:
        X, X_test, y, _ = sampled_split(name, options.data)
        models = ours(X, y, 0, effort="fast"), LEARNERS["LightGBM"](X, y, 0)
        many = X_test.sample(100_000, replace=True, random_state=0)
        times = [timed(model.predict, many)[1] for model in models]
        ratios.append(times[0] / times[1])
        if X.select_dtypes("category").empty and X.notna().all(axis=None):
            model, row = ours(X.to_numpy(float), y, 0, effort="fast"), X_test[:1].to_numpy(float)
            lone.append(
                np.median(timeit.repeat(lambda m=model, r=row: m.predict(r), number=1, repeat=500))
            )
    print_header("fast", "Geometric mean", "Least", "Most")
    for title, own in (
        ("100,000 rows, over LightGBM's time", ratios),
        ("One row, ms", 1000 * np.array(lone)),
    ):
        print_row(title, *(f"{value:.3f}" for value in (geometric_mean(own), min(own), max(own))))


def pictures_and_text(options):
    print_header("Task", "Model", "Accuracy", "Fit, s")
    for name in ("fashion", "mnist"):
        task = load_task(name, options.data)
        model, seconds = timed(ours, task.X, task.y, 0, image_shape=(28, 28))
        accuracy = 100 * model.score(task.X_test, task.y_test)
        print_row(name, "`image_shape=(28, 28)`", f"{accuracy:.2f}", f"{seconds:.1f}")
    X, y = load_table("banking77", options.data)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    peer = make_pipeline(make_union(words, letters), LinearSVC())
    for title, fit, rows in (
        ("best", lambda X, y: ours(X, y, 0), X),
        ("TF-IDF of words and characters, `LinearSVC`", peer.fit, X.iloc[:, 0]),
    ):
        model, seconds = timed(fit, rows[:-3080], y[:-3080])
        accuracy = 100 * model.score(rows[-3080:], y[-3080:])
        print_row("banking77", title, f"{accuracy:.2f}", f"{seconds:.1f}")
