"""The automatic models beside boosting: on 40 tables, with columns of noise, and on many rows."""

import json
import timeit
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from learners import LEARNERS, loss, n_bytes, ours
from tables import LARGE, SUITE, sampled_split
from tasks import arguments, print_header, print_machine, print_row, timed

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


def stored(options, name, compute):
    """A result, which is kept in a file so that an interrupted run can go on."""
    if not (file := options.results / f"{name}.json").exists():
        options.results.mkdir(exist_ok=True)
        file.write_text(json.dumps(compute()))
    return json.loads(file.read_text())


def on_table(options, name, method, seed):
    return stored(
        options,
        f"{name} {method} {seed}",
        lambda: measure(method, *sampled_split(name, options.data), seed),
    )


def results_of(options, names, methods):
    """Shape (tables, methods, measures). The slow peers have one seed."""
    n_seeds = {"CatBoost": 1, "RealMLP": 1}

    def mean(name, method):
        seeds = range(n_seeds.get(method, options.seeds))
        return np.mean([on_table(options, name, method, seed) for seed in seeds], axis=0)

    return np.array([[mean(name, method) for method in methods] for name in names])


def geometric_mean(values):
    return np.exp(np.log(values).mean(axis=0))


def compare(results, methods, peers):
    titles = [f"{what} over {peer}'s" for peer in peers for what in ("Loss", "Median", "Time")]
    print_header("Model", *titles, "Fit, s", "Size, kB")
    for at, method in enumerate(methods):
        cells = []
        for peer in peers:
            losses, times = (results[:, at, :2] / results[:, methods.index(peer), :2]).T
            cells += [f"{geometric_mean(losses):.3f}", f"{np.median(losses):.3f}"]
            cells += [f"{geometric_mean(times):.2f}"]
        _, seconds, size, _ = geometric_mean(results[:, at])
        print_row(method, *cells, f"{seconds:.2f}", f"{size / 1000:,.0f}")


def tables(options):
    methods = ["LightGBM", "CatBoost", "fast", "best"]
    for names in (SUITE, LARGE):
        results = results_of(options, names, methods)
        compare(results, methods, methods[:2])
        print_header("Table", *(f"{method}: loss, s" for method in methods))
        for name, row in zip(names, results, strict=True):
            print_row(name, *(f"{own[0]:.4f}, {own[1]:.1f}" for own in row))


def networks(options):
    methods = ["LightGBM", "CatBoost", "RealMLP", "fast", "best"]
    compare(results_of(options, SMALLEST, methods), methods, methods[:1])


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
        times = [min(timed(model.predict, many)[1] for _ in range(2)) for model in models]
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


PARTS = {part.__name__: part for part in (tables, networks, noise, rules, predicting)}


def main(description, parts):
    parser = arguments(description, parts)
    parser.add_argument("--results", type=Path, default=Path("results"), help="kept between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in options.only:
        parts[part](options)


if __name__ == "__main__":
    main(__doc__, PARTS)
