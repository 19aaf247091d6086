"""Accuracy, time, memory and size on the five tasks, beside the peers. Each fit has a process."""

import pickle
import resource

import numpy as np
from isolation import isolated
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from tasks import FIVE, arguments, load_task, print_header, print_machine, print_row, timed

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
    "scikit-learn SVC": lambda C, gamma, seed: SVC(C=C, gamma=gamma, cache_size=4000),
    "Nystroem + LinearSVC": lambda C, gamma, seed: make_pipeline(
        Nystroem(gamma=gamma, n_components=1000, random_state=seed), LinearSVC(C=C)
    ),
}


def count_points(model):
    if hasattr(model, "steps"):
        return len(model[0].components_)
    return len(model.core_points_ if hasattr(model, "core_points_") else model.support_)


def measure(name, method, data, seed):
    task = load_task(name, data)
    # Every library first loads its code on a few rows, off the clock.
    few = np.random.default_rng(0).permutation(len(task.y))[: 5100 if "corelet" in method else 1100]
    warm = MODELS[method](task.C, task.gamma, seed)
    if "corelet" in method:
        CoresetSVC(split="cells").fit(task.X[few, :20], task.y[few])
        warm.set_params(n_core=32, max_iter=2)
    warm.fit(task.X[few], task.y[few]).predict(task.X[:100])
    model = MODELS[method](task.C, task.gamma, seed)
    yield
    fit = timed(model.fit, task.X, task.y)[1]
    yield
    first, predict = timed(model.predict, task.X_test[:TIMED_ROWS])
    if predict < 0.5:
        predict = min(timed(model.predict, task.X_test[:TIMED_ROWS])[1] for _ in range(3))
    rest = [model.predict(task.X_test[TIMED_ROWS:])] if len(task.y_test) > TIMED_ROWS else []
    accuracy = 100 * np.mean(np.concatenate([first, *rest]) == task.y_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    yield accuracy, fit, predict, peak, count_points(model), len(pickle.dumps(model)) / 1e6


def show(name, method, result, limit):
    if result is None:
        print_row(name, method, "", f"stopped at {limit}", "", "", "", "")
    else:
        formats = ("{:.2f}", "{:.2f}", "{:.3f}", "{:.1f}", "{:,.0f}", "{:.2f}")
        print_row(
            name, method, *(form.format(value) for form, value in zip(formats, result, strict=True))
        )


def main():
    parser = arguments(__doc__, ("peer", "others"))
    parser.add_argument("--tasks", nargs="+", choices=FIVE, default=FIVE)
    parser.add_argument("--limit", type=int, default=15, help="seconds allowed to the other fits")
    options = parser.parse_args()
    print_machine()
    print_header(
        "Task", "Model", "Accuracy", "Fit, s", "Predict, s", "Peak, GB", "Points", "Size, MB"
    )
    results = {method: [] for method in ("corelet", SPLIT, PEER)}
    for name in options.tasks:
        for method, own in results.items() if "peer" in options.only else ():
            seeds = range(1 if method == PEER else options.seeds)
            own.append(
                np.mean(
                    [isolated(measure, name, method, options.data, seed) for seed in seeds], axis=0
                )
            )
            show(name, method, own[-1], None)
        for method in list(MODELS)[3:] if "others" in options.only else ():
            result = isolated(measure, name, method, options.data, 0, limit=options.limit)
            show(name, method, result, options.limit)
    if "peer" not in options.only:
        return
    print_header("Points over the peer; times its fit speed", *options.tasks, "Geometric mean")
    peer = np.array(results.pop(PEER))
    for method, own in results.items():
        gaps, ratios = np.array(own)[:, 0] - peer[:, 0], peer[:, 1] / np.array(own)[:, 1]
        cells = (f"{gap:+.2f}; {ratio:.1f}×" for gap, ratio in zip(gaps, ratios, strict=True))
        print_row(method, *cells, f"{np.exp(np.log(ratios).mean()):.1f}×")


if __name__ == "__main__":
    main()
