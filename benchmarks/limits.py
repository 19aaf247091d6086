"""How near the hot loops come to the machine's limits, and what small problems cost."""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC
from tasks import arguments, load_task, print_header, print_machine, print_row, timed

from corelet import CoresetSVC, GradientMatching
from corelet.kernels import Basis, Kernel
from corelet.problem import Problem
from corelet.problem.losses import squared_hinge
from corelet.problem.tasks import Classification
from corelet.rows import Dataset, from_arrays, parallel_map, use_threads
from corelet.solvers import svrg
from corelet.solvers.design import Design
from corelet.solvers.span import evaluate

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from oracles import plain_matching


def best(function, repeats=5):
    return min(timed(function)[1] for _ in range(repeats))


def reading_time(blocks):
    """The quicker of two plain reads, by BLAS and by NumPy, on the threads in force."""
    ones = np.ones(blocks[0].shape[1], np.float32)
    reads = (lambda block: block @ ones), np.max
    return min(best(lambda read=read: parallel_map(read, blocks), 20) for read in reads)


def hot_loops(options):
    task, rng = load_task("fashion", options.data), np.random.default_rng(0)
    square = rng.random((4000, 4000), np.float32)
    gemm = 2 * 4000**3 / best(lambda: square @ square) / 1e9
    basis, rows = (
        Basis(Kernel(gamma=task.gamma), task.X[:2000], np.float32),
        from_arrays(task.X, task.y),
    )
    with use_threads(None):
        rate = (
            2
            * task.X.size
            * 2000
            / best(lambda: rows.sum(lambda block: len(basis.values(block.X))))
            / 1e9
        )
    print_row(
        "Kernel blocks, 60,000 × 2,000 × 784",
        f"{rate:.0f} GFLOP/s",
        f"GEMM, {gemm:.0f}",
        f"{rate / gemm:.0%}",
    )

    task = load_task("ijcnn1", options.data)
    model = (
        CoresetSVC(task.C, gamma=task.gamma, n_core=2000, random_state=0)
        .fit(task.X, task.y)
        .model_.machine
    )
    problem = Problem(squared_hinge(), task.C, Classification(2))
    basis = Basis(model.kernel, model.points, model.precision)
    with use_threads(None):
        data = Dataset.scan(from_arrays(task.X, task.y), np.arange(2))
        design = Design.build(data.rows, data.n_rows, basis, 10**10)
        blocks, gigabytes = (
            list(design.features.map(lambda block: block.X)),
            4e-9 * data.n_rows * len(basis),
        )
        bandwidth = gigabytes / reading_time(blocks)
        rate = gigabytes / best(lambda: evaluate(design, problem, model.coef), 20)
        print_row(
            "A solver pass, 49,990 × 2,000 cached",
            f"{rate:.1f} GB/s",
            f"a plain read, {bandwidth:.1f}",
            f"{rate / bandwidth:.0%}",
        )

        basis = basis.at(model.points[:500])
        source, gram = svrg.KernelRows(data, basis, 0.0, 10**10), basis.gram()
        schedule = svrg.plan(data, basis.kernel, problem, None, data.n_rows)
        snapshot = (
            svrg.solve_csvrg(
                data,
                basis,
                Problem(problem.loss, task.C, problem.task, False),
                schedule,
                random_snapshot=False,
                tol=0,
                max_iter=5,
                memory=10**10,
                seed=0,
            )
            .coef[:, :-1]
            .copy()
        )

        def epoch():
            drift = svrg.take_snapshot(source, snapshot, problem)[1]
            draws = rng.integers(data.n_rows, size=data.n_rows)
            svrg.run_epoch(
                source, gram, problem, schedule.step(0), schedule.radius, draws, snapshot, drift
            )

        table = source.laid_out.collect().X
        seconds, reading = best(epoch, 20), 2 * reading_time([table])
    print_row(
        "A CSVRG epoch, 49,990 × 500 cached",
        f"{1e3 * seconds:.1f} ms",
        f"two reads on one thread, {1e3 * reading:.1f}",
        f"{seconds / reading:.1f}× the time",
    )


def threads(options):
    for name in ("mnist", "covtype"):
        task = load_task(name, options.data)
        models = (
            CoresetSVC(task.C, gamma=task.gamma, n_core=2048, n_jobs=n, random_state=0)
            for n in (1, 2)
        )
        one, two = (
            best(lambda model=model, task=task: model.fit(task.X, task.y), 3) for model in models
        )
        print_row(
            f"Two threads, {name}, 2,048 points",
            f"{two:.2f} s",
            f"one thread, {one:.2f}",
            f"{one / two:.2f}× faster",
        )


def matching(options):
    task = load_task("fashion", options.data)
    for kept, n_restarts in ((task.y < 10, 10), (task.y < 2, 50)):
        X, y = task.X[kept], task.y[kept]
        fitted = GradientMatching(n_restarts, 10, random_state=0)
        ours, rates = best(lambda fitted=fitted, X=X, y=y: fitted.fit(X, y), 3), fitted.rates_
        steps = rates["alpha"], rates["weight_step"], rates["sample_step"]
        start = fitted.tau_, fitted.init_samples_, fitted.init_heads_
        loop = partial(plain_matching, X, y, *start, 10, *steps)
        plain, difference = best(loop, 3), np.abs(loop() - fitted.samples_).max()
        name = f"GradientMatching, {y.max() + 1} Fashion classes, {n_restarts} × 10"
        print_row(
            name,
            f"{ours:.2f} s",
            f"plain NumPy, {plain:.2f}",
            f"{plain / ours:.1f}× faster; differs by {difference:.0e}",
        )


def small(options):
    letter = load_task("letter", options.data)
    X, y = load_digits(return_X_y=True)
    digits = train_test_split(X, y, random_state=0)
    for name, (X, X_test, y, y_test) in (
        ("digits", digits),
        ("letter", (letter.X, letter.X_test, letter.y, letter.y_test)),
    ):
        for C in (1, 10):
            models = CoresetSVC(C, random_state=0), SVC(C=C)
            ours, theirs = (best(lambda m=m, X=X, y=y: m.fit(X, y), 3) for m in models)
            a, b = (f"{100 * model.score(X_test, y_test):.2f}%" for model in models)
            print_row(
                f"Fit on {name}, C = {C}",
                f"{ours:.3f} s, {a}",
                f"SVC, {theirs:.3f} s, {b}",
                f"{ours / theirs:.2f}× the time",
            )
    for name in ("ijcnn1", "fashion"):
        task = load_task(name, options.data)
        model = CoresetSVC(task.C, gamma=task.gamma, n_core=100, random_state=0).fit(task.X, task.y)
        seconds = np.mean([timed(model.predict, row[None])[1] for row in task.X_test[:3000]])
        print_row(f"One row of {name}, 100 points", f"{1e6 * seconds:.0f} µs", "", "")


def start_up(options):
    command = [Path(sys.executable).with_name("corelet"), "--help"]
    print_row(
        "`corelet --help`",
        f"{best(lambda: subprocess.run(command, capture_output=True, check=True)):.2f} s",
        "",
        "",
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (
            timed(
                subprocess.run,
                [command[0], "demo"],
                env=environment,
                capture_output=True,
                check=True,
            )[1]
            for _ in range(2)
        )
    print_row(
        "`corelet demo`, first use",
        f"{cold:.1f} s",
        f"second use, {warm:.1f}",
        f"{cold - warm:.1f} s to compile",
    )


PARTS = {
    "loops": hot_loops,
    "threads": threads,
    "matching": matching,
    "small": small,
    "start": start_up,
}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS).parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    print_header("What", "corelet", "Beside", "Ratio")
    for part in options.only:
        PARTS[part](options)
