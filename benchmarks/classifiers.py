"""Accuracy, time, memory and size on the five tasks, beside the peer. Each fit has a process."""

import multiprocessing
import pickle
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from tasks import FIVE, SEEDS, geometric_mean, load_task, print_header, print_row, stored, timed

from corelet import CoresetSVC

PEER, SPLIT = "intelex SVC", 'corelet, split="auto"'
# Predictions are timed on this many test rows; accuracy is on all of them.
TIMED_ROWS = 10_000


def intelex(C, gamma, seed):
    from sklearnex.svm import SVC

    return SVC(C=C, gamma=gamma, cache_size=4000)


MODELS = {
    "corelet": lambda C, gamma, seed: CoresetSVC(C, gamma=gamma, random_state=seed),
    SPLIT: lambda C, gamma, seed: CoresetSVC(C, gamma=gamma, split="auto", random_state=seed),
    PEER: intelex,
    "corelet, csvrg, 500 points": lambda C, gamma, seed: CoresetSVC(
        C, gamma=gamma, solver="csvrg", n_core=500, random_state=seed
    ),
}


def measure(name, method, data, seed):
    task = load_task(name, data)
    # Every library first loads its code on a few rows, off the clock.
    few = np.random.default_rng(0).permutation(len(task.y))[: 5100 if "corelet" in method else 1100]
    warm = MODELS[method](task.C, task.gamma, seed)
    if "corelet" in method:
        CoresetSVC(split="cells").fit(task.X[few, :20], task.y[few])
        CoresetSVC(split="pairs").fit(np.tile(task.X[few, :20], 6), task.y[few] > 0)
        warm.set_params(n_core=32, max_iter=2)
    warm.fit(task.X[few], task.y[few]).predict(task.X[:100])
    model = MODELS[method](task.C, task.gamma, seed)
    fit = timed(model.fit, task.X, task.y)[1]
    first, predict = timed(model.predict, task.X_test[:TIMED_ROWS])
    if predict < 0.5:
        predict = min(timed(model.predict, task.X_test[:TIMED_ROWS])[1] for _ in range(3))
    rest = [model.predict(task.X_test[TIMED_ROWS:])] if len(task.y_test) > TIMED_ROWS else []
    accuracy = 100 * np.mean(np.concatenate([first, *rest]) == task.y_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    points = model.support_ if method == PEER else model.core_points_
    return accuracy, fit, predict, peak, len(points), len(pickle.dumps(model)) / 1e6


def isolated(function, *arguments):
    """In a process of its own, the peak memory is that of one fit."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def classifiers(options):
    def mean(name, method):
        seeds = SEEDS if method in ("corelet", SPLIT) else range(1)
        runs = (isolated(measure, name, method, options.data, seed) for seed in seeds)
        return np.mean(list(runs), axis=0).tolist()

    results = {method: [] for method in MODELS}
    for name, method in product(FIVE, MODELS):
        title = f"{name} {method}".replace('"', "")
        results[method].append(stored(options, title, partial(mean, name, method)))
    peer = np.array(results[PEER])
    print_header("Points over the peer; times its fit speed", *FIVE, "Geometric mean")
    for method in ("corelet", SPLIT):
        own = np.array(results[method])
        gaps, ratios = own[:, 0] - peer[:, 0], peer[:, 1] / own[:, 1]
        cells = (f"{gap:+.2f}; {ratio:.1f}×" for gap, ratio in zip(gaps, ratios, strict=True))
        print_row(method, *cells, f"{geometric_mean(ratios):.1f}×")
    print_header(
        "Task", "Model", "Accuracy", "Fit, s", "Predict, s", "Peak, GB", "Points", "Size, MB"
    )
    for (at, name), method in product(enumerate(FIVE), MODELS):
        forms = (".2f", ".2f", ".3f", ".1f", ",.0f", ".2f")
        print_row(name, method, *map(format, results[method][at], forms))
