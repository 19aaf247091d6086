"""A command leaves its process as it found it, and loses no work when it is stopped."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers.datasets import blobs
from helpers.processes import python

from corelet import CoresetSVC, load
from corelet.core.rows import from_arrays
from corelet.core.rows.checkpoint import CheckpointedRows, open_checkpoint

pytestmark = pytest.mark.slow


def test_numba_and_signals_are_left_alone(cli, customers):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    cli("train customers.csv --svm -o m")
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before
    exec("def double(x): return 2 * x", names := {})
    assert numba.njit(names["double"])(2) == 4


def test_a_checkpoint_serves_one_run_and_redoes_a_damaged_pass(cli, customers):
    rows = CheckpointedRows(from_arrays(*blobs(10)), Path("state"), 0)
    with open_checkpoint(Path("state"), 1):
        assert "Another run" in cli("train customers.csv --svm -o m --checkpoint state", 1).err
        assert rows.sum(count) == (10,)
        (stored,) = Path("state").glob("pass-*")
        stored.write_bytes(stored.read_bytes()[:30])
        assert rows.sum(count) == (10,)
        assert stored.stat().st_size > 30


def count(block):
    return (len(block),)


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_signal_leaves_no_scratch(cli, name):
    np.savez("t.npz", **dict(zip("Xy", blobs(3000), strict=True)))
    Path("scratch").mkdir()
    slow = "train t.npz --svm -o m --scratch scratch --solver csvrg --n-core 2999 --tol 0"
    command = [sys.executable, "-m", "corelet", *slow.split()]
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    while not list(Path("scratch").iterdir()) and process.poll() is None:
        time.sleep(0.05)
    time.sleep(2)
    process.send_signal(number := getattr(signal, name))
    assert process.communicate()[1].splitlines()[-1] == "error: Interrupted."
    assert (process.returncode, list(Path("scratch").iterdir())) == (128 + number, [])


def test_parquet_predictions_wait_in_the_scratch_folder(cli, customers, monkeypatch):
    cli("train customers.csv --svm -o m.corelet")
    Path("scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", "no such folder")
    cli("predict m.corelet customers.csv -o answers.parquet --scratch scratch")
    assert Path("answers.parquet").read_bytes().endswith(b"PAR1")
    assert not list(Path("scratch").iterdir())


def test_outputs_are_settled_before_the_fit(cli, customers, monkeypatch):
    assert cli(f"train customers.csv -o {os.devnull} --json").json()["model_bytes"] > 1000
    Path("folder").mkdir()
    monkeypatch.setattr(CoresetSVC, "fit", None)
    assert "it is a folder" in cli("train customers.csv --svm -o folder", 1).err
    assert "it is a folder" in cli("condense customers.csv -o folder", 1).err
    assert "would need about" in cli("train customers.csv --svm -o m --memory 200MB", 1).err
    if Path("/proc").is_dir():
        assert "Cannot write" in cli("train customers.csv --svm -o /proc/m", 1).err


def test_an_unscaled_export_removes_the_last_ones_scaling(cli, customers):
    for flag, is_scaled in (("", True), ("--no-scale", False)):
        cli(f"train customers.csv --svm -o m --drop city --drop member --drop joined {flag}")
        cli("export m -o m.model")
        assert Path("m.model.range").exists() == is_scaled


PEAK = """
import sys
from corelet.app.cli import main
try:
    main(sys.argv[1:])
finally:
    print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
@pytest.mark.parametrize(("n_levels", "n_classes", "fits"), [(3000, 2, True), (3, 900, False)])
def test_the_memory_budget_is_kept_or_the_job_refused(cli, n_levels, n_classes, fits):
    rows = (f"{at % n_classes}.5,c{at * 7 % n_levels},{at % n_classes}\n" for at in range(15_000))
    Path("t.csv").write_text("x,code,y\n" + "".join(rows))
    command = "train t.csv --svm -o m --categorical code --memory 700MB"
    result = python(PEAK, *command.split())
    if fits:
        assert result.returncode == 0, result.stderr
        assert list(load("m").classes_) == list(range(n_classes))
    else:
        assert "would need about" in result.stderr
        assert result.returncode == 1 and not Path("m").exists()
    assert 1024 * int(result.stdout.split()[-1]) < 700e6
