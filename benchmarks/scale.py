"""Streaming from disk, and Dask workers."""

import copy
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pyarrow as pa
from distributed import Client, LocalCluster
from pyarrow import parquet
from tasks import arguments, load_task, print_header, print_machine, print_row, timed

from corelet import CoresetSVC
from corelet.cli.cluster import LOOPBACK
from corelet.kernels import Basis
from corelet.problem import Problem
from corelet.problem.tasks import Classification
from corelet.rows import Dataset, from_arrays
from corelet.rows.cluster import from_dask
from corelet.rows.disk import Spool
from corelet.solvers.design import Design
from corelet.solvers.span import evaluate

# This share of the labels is flipped, so the best possible accuracy is 95%.
NOISE = 0.05
# The kernel's count of a process's peak includes its parent's at the fork, so each reads its own.
MEASURED = """import atexit, re, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
"""


def generate(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 20), np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(1.5 * X[:, 2]) + 0.5 * (X[:, 3] ** 2 - 1) > 0
    return X, (y ^ (rng.random(n_rows) < NOISE)).astype(np.int8)


def write_parquet(folder, millions):
    folder.mkdir()
    for part in range(millions):
        X, y = generate(1_000_000, part)
        table = pa.table({f"x{j}": X[:, j] for j in range(20)} | {"label": y})
        parquet.write_table(table, folder / f"{part}.parquet", use_dictionary=False)


def run_python(code, *words):
    """Its output, its seconds and its peak memory in MB."""
    command = [sys.executable, "-c", MEASURED + code, *map(str, words)]
    result, seconds = timed(subprocess.run, command, capture_output=True, text=True, check=True)
    return result.stdout, seconds, int(result.stderr.split()[-1]) * 1024 / 1e6


def streaming(options):
    print_header("Command", "Rows", "Seconds", "Peak, MB", "Held-out accuracy")
    with tempfile.TemporaryDirectory() as scratch:
        for millions in (2, 20):
            write_parquet(folder := Path(scratch, str(millions)), millions)
            for command, output in (("train --n-core 500", "m.corelet"), ("condense", "small.csv")):
                flags = [
                    "--label",
                    "label",
                    "--memory",
                    "1GB",
                    "--json",
                    "-o",
                    Path(scratch, output),
                ]
                out, seconds, peak = run_python(
                    "from corelet.cli import main; main()", *command.split(), folder, *flags
                )
                print_row(
                    f"`{command}`",
                    f"{millions} million",
                    f"{seconds:.0f}",
                    f"{peak:.0f}",
                    f"{100 * json.loads(out)['accuracy']:.1f}",
                )


def large_budget(options):
    print_header("Condenser", "Seconds", "Peak, MB")
    code = """from sklearn.datasets import make_classification
from corelet import Condenser
X, y = make_classification(int(sys.argv[1]), 21, n_informative=10, random_state=0)
Condenser(1000, random_state=0).fit(X, y)
"""
    for n_rows in (65_000, 130_000):
        print_row(
            f"1,000 per class from {n_rows:,} × 21",
            *(f"{figure:.0f}" for figure in run_python(code, n_rows)[1:]),
        )


def agreement(options):
    task = load_task("covtype", options.data)
    print_header(
        "covtype, from",
        "Accuracy end to end, by seed",
        "Objective on the same 500 points, tol=1e-5",
    )
    start = CoresetSVC(task.C, gamma=task.gamma, n_core=500, warm_start=True, random_state=0).fit(
        task.X, task.y
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster),
    ):
        spool = Spool(Path(scratch, "rows"), 0)
        from_arrays(task.X, task.y).fold(lambda _, block: spool.append(block), None)
        sources = {
            "memory": ((task.X, task.y), None),
            "disk, kernel not cached": ((Dataset.scan(spool.rows(), np.unique(task.y)),), "100MB"),
            "Dask": ((da.from_array(task.X, (20_000, -1)), da.from_array(task.y, 20_000)), None),
        }
        for name, (rows, memory) in sources.items():
            same = copy.deepcopy(start).set_params(tol=1e-5, max_memory=memory).fit(*rows)
            whole = CoresetSVC(task.C, gamma=task.gamma, n_core=1000, max_memory=memory and "300MB")
            scores = (
                whole.set_params(random_state=seed).fit(*rows).score(task.X_test, task.y_test)
                for seed in range(options.seeds)
            )
            print_row(
                name,
                ", ".join(f"{100 * score:.2f}" for score in scores),
                f"{same.history_['objective'][-1]:,.1f}",
            )


def bytes_sent():
    """Over loopback, so far: all that the client, the scheduler and the workers exchange."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def chunked(n_rows):
    parts = [dask.delayed(generate, nout=2)(n_rows // 8, seed) for seed in range(8)]
    X = da.concatenate([da.from_delayed(part[0], (n_rows // 8, 20), np.float32) for part in parts])
    return X, da.concatenate([da.from_delayed(part[1], (n_rows // 8,), np.int8) for part in parts])


def pass_cost(model, n_rows):
    """The median seconds and kilobytes of a solver pass."""
    data = Dataset.scan(*from_dask(*chunked(n_rows), None))
    machine = model.model_.machine
    design = Design.build(
        data.rows, n_rows, Basis(machine.kernel, machine.points, machine.precision), 0
    )
    problem, costs = Problem(model._loss(), 1.0, Classification(2)), []
    for _ in range(3):
        before = bytes_sent()
        seconds = timed(evaluate, design, problem, machine.coef)[1]
        costs.append((seconds, (bytes_sent() - before) / 1e3))
    seconds, sent = np.median(costs, axis=0)
    return f"{seconds:.2f}", f"{sent:.0f}"


def workers(options):
    print_header("Workers", "Rows", "Fit, s", "Same model", "One pass, s", "Sent in a pass, kB")
    reference = {}
    large, small = 12_000_000, 1_200_000
    for n_workers, n_rows, kill in ((1, large, 0), (2, large, 0), (2, small, 0), (2, small, 1)):
        settings = {"n_workers": n_workers, "threads_per_worker": 1, "silence_logs": 50}
        with LocalCluster(**settings, **LOOPBACK) as cluster, Client(cluster) as client:
            model = CoresetSVC(n_core=500, max_memory="1GB", random_state=0)
            copy.deepcopy(model).set_params(n_core=20).fit(*chunked(40_000))  # Loads the code.
            if kill:
                victim = min(client.run(os.getpid).values())
                threading.Timer(2, os.kill, [victim, signal.SIGKILL]).start()
            seconds = timed(model.fit, *chunked(n_rows))[1]
            earlier = reference.setdefault(n_rows, model)
            same = np.array_equal(earlier.dual_coef_, model.dual_coef_)
            print_row(
                f"{n_workers}{', one killed' * kill}",
                f"{n_rows:,}",
                f"{seconds:.1f}",
                "" if earlier is model else "yes" if same else "no",
                *(("", "") if kill or n_workers == 1 else pass_cost(model, n_rows)),
            )


PARTS = {"streaming": streaming, "budget": large_budget, "agreement": agreement, "workers": workers}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS).parse_args()
    print_machine()
    for part in options.only:
        PARTS[part](options)
