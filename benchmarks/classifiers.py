"""Accuracy, time, memory and size on the five tasks, beside the peers. Each fit has a process."""

import multiprocessing
import pickle
import resource
import warnings

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from tasks import FIVE, arguments, load_task, print_header, print_machine, print_row, timed

from corelet import CoresetSVC

PEER = "intelex SVC"
# Predictions are timed on this many test rows; accuracy is on all of them.
TIMED_ROWS = 10_000
MATCHING_SIZES = (128, 256, 512, 1024, 2048, 4096, 6144)


def intelex(C, gamma, seed):
    from sklearnex.svm import SVC

    return SVC(C=C, gamma=gamma, cache_size=4000)


MODELS = {
    "corelet": lambda C, gamma, seed, **more: CoresetSVC(C, gamma=gamma, random_state=seed, **more),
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


def measure(pipe, name, method, data, seed, settings):
    warnings.simplefilter("ignore")
    task = load_task(name, data)
    # Every library first loads its code on a few rows, off the clock.
    few = np.random.default_rng(0).permutation(len(task.y))[: 5100 if "corelet" in method else 1100]
    warm = MODELS[method](task.C, task.gamma, seed)
    if "corelet" in method:
        warm.set_params(n_core=32, max_iter=2)
    warm.fit(task.X[few], task.y[few]).predict(task.X[:100])
    model = MODELS[method](task.C, task.gamma, seed, **settings)
    pipe.send("started")
    fit = timed(model.fit, task.X, task.y)[1]
    pipe.send("fitted")
    first, predict = timed(model.predict, task.X_test[:TIMED_ROWS])
    if predict < 0.5:
        predict = min(timed(model.predict, task.X_test[:TIMED_ROWS])[1] for _ in range(3))
    rest = [model.predict(task.X_test[TIMED_ROWS:])] if len(task.y_test) > TIMED_ROWS else []
    accuracy = 100 * np.mean(np.concatenate([first, *rest]) == task.y_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    pipe.send((accuracy, fit, predict, peak, count_points(model), len(pickle.dumps(model)) / 1e6))


def isolated(name, method, data, seed=0, limit=None, **settings):
    """Accuracy, fit and predict seconds, peak GB, points and MB; None past the time limit."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=measure, args=(theirs, name, method, data, seed, settings))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return (ours.recv(), ours.recv())[1] if ours.poll(limit) else None
    finally:
        process.kill()
        process.join()


def show(name, method, result, limit):
    if result is None:
        print_row(name, method, "", f"stopped at {limit}", "", "", "", "")
    else:
        formats = ("{:.2f}", "{:.2f}", "{:.3f}", "{:.1f}", "{:,.0f}", "{:.2f}")
        print_row(
            name, method, *(form.format(value) for form, value in zip(formats, result, strict=True))
        )


def main():
    parser = arguments(__doc__, ("peer", "others", "equal"))
    parser.add_argument("--tasks", nargs="+", choices=FIVE, default=FIVE)
    parser.add_argument("--limit", type=int, default=60, help="seconds allowed to the other fits")
    options = parser.parse_args()
    print_machine()
    print_header(
        "Task", "Model", "Accuracy", "Fit, s", "Predict, s", "Peak, GB", "Points", "Size, MB"
    )
    ours, peers = {}, {}
    for name in options.tasks:
        if {"peer", "equal"} & set(options.only):
            ours[name] = np.array(
                [isolated(name, "corelet", options.data, seed) for seed in range(options.seeds)]
            )
            peers[name] = isolated(name, PEER, options.data)
            show(name, "corelet", ours[name].mean(axis=0), None)
            show(name, PEER, peers[name], None)
        for method in list(MODELS)[2:] if "others" in options.only else []:
            show(
                name,
                method,
                isolated(name, method, options.data, limit=options.limit),
                options.limit,
            )
    if not peers:
        return

    print_header(
        "Task",
        "Accuracy, less the peer's",
        "Worst seed",
        "Fit, times faster",
        "Worst seed",
        "Predict, times faster",
    )
    ratios = []
    for name, peer in peers.items():
        mean, runs = ours[name].mean(axis=0), ours[name]
        ratios.append(np.array(peer[1:3]) / mean[1:3])
        gaps = (f"{accuracy - peer[0]:+.2f}" for accuracy in (mean[0], runs[:, 0].min()))
        print_row(
            name,
            *gaps,
            f"{ratios[-1][0]:.1f}",
            f"{peer[1] / runs[:, 1].max():.1f}",
            f"{ratios[-1][1]:.1f}",
        )
    fit, predict = np.exp(np.log(ratios).mean(axis=0))
    print_row("geometric mean", "", "", f"{fit:.1f}", "", f"{predict:.1f}")

    if "equal" in options.only:
        print_header("Task", "Equals the peer", "Points", "Accuracy", "Fit, s", "Peer's fit, s")
        for name, peer in peers.items():
            default = ours[name].mean(axis=0)
            least = 0 if default[0] >= peer[0] - 0.05 else 1.1 * default[4]
            for size in [size for size in MATCHING_SIZES if size > least] or MATCHING_SIZES[-1:]:
                result = isolated(name, "corelet", options.data, n_core=size)
                if result[0] >= peer[0]:
                    break
            print_row(
                name,
                "yes" if result[0] >= peer[0] else "no",
                f"{result[4]:,}",
                f"{result[0]:.2f}",
                f"{result[1]:.2f}",
                f"{peer[1]:.2f}",
            )


if __name__ == "__main__":
    main()
