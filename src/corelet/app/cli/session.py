"""What the commands that read data share: scratch space, threads, notices and the summary."""

import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from corelet.app.cli import console
from corelet.app.cli.flags import Fitting, Reading, Running
from corelet.app.workflows.workspace import Workspace
from corelet.core.atomic import check_outputs
from corelet.core.progress import progress_bar
from corelet.core.rows import use_threads
from corelet.core.rows.memory import memory_budget, require_memory, returning_freed_arrays
from corelet.data.files.options import ReadOptions
from corelet.data.tables.dialect import Style

# The interpreter, its libraries and the readers' buffers take about this many bytes of a budget.
OVERHEAD = 500e6
# The share of the rest that is planned with: the allocator keeps some of what is freed.
_PLANNED_SHARE = 0.7
# The fewest bytes, beyond the overhead, that a budget must leave for the work.
_LEAST_WORKING = 40e6
# Marks scratch folders, so that a resumed fit can remove those of the killed one.
_SCRATCH_PREFIX = "corelet-scratch-"


def _working_memory(flag: str | None) -> int:
    """Return the bytes of the --memory budget that are left for the work itself."""
    budget = memory_budget(flag)
    if flag is None:  # The default is half of what is free, with the libraries already loaded.
        return int(max(budget - OVERHEAD, budget / 2))
    require_memory(OVERHEAD + _LEAST_WORKING, budget, "The smallest job", "Leave the budget out")
    return int(_PLANNED_SHARE * (budget - OVERHEAD))


def _read_options(flags: Reading, speaker: console.Speaker) -> ReadOptions:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(flags.sep or "", flags.sep)
    if separator is not None and (len(separator) != 1 or not separator.isascii()):
        raise ValueError(f"--sep must be one character, or 'tab', not {separator!r}.")
    return ReadOptions(
        separator,
        flags.header,
        flags.skip_rows,
        flags.encoding,
        flags.sheet,
        flags.first_index,
        notify=speaker.notify,
    )


@contextmanager
def start(
    running: Running,
    reading: Reading,
    inputs: Sequence[Path | None],
    outputs: Sequence[Path | None],
    fitting: Fitting | None = None,
    folder: Path | None = None,
    is_light: bool = False,
) -> Iterator[tuple[Workspace, console.Speaker]]:
    """Open a session. Its scratch files are removed however it ends.

    ``folder`` is the one output that may be a folder. A session that ``is_light`` leaves it to its
    passes to start threads, because limiting BLAS and OpenMP loads SciPy and scikit-learn.
    """
    check_outputs(outputs, inputs, folder)
    for path in inputs:
        if path is not None and str(path) != "-" and not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
    fitting = fitting or Fitting()
    memory = _working_memory(running.memory)
    checkpoint = fitting.checkpoint
    with ExitStack() as stack:
        if running.memory:
            stack.enter_context(returning_freed_arrays())
        if checkpoint is not None:
            from corelet.core.rows.checkpoint import open_checkpoint

            first_budget, n_passes = stack.enter_context(open_checkpoint(checkpoint, memory))
            if not running.memory:  # Free memory varies, and a resumed fit must plan as before.
                memory = first_budget
            for leftover in checkpoint.glob(f"{_SCRATCH_PREFIX}*"):  # Left by a killed run.
                shutil.rmtree(leftover)
            if n_passes:
                console.note(f"Resuming from {n_passes} pass(es) stored in {checkpoint}.")
        scratch_parent = running.scratch or checkpoint
        temporary = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=scratch_parent)
        scratch = Path(stack.enter_context(temporary))
        progress = stack.enter_context(progress_bar(sys.stderr.isatty()))
        owns_stdout = Path("-") not in outputs
        speaker = console.Speaker(running.json, owns_stdout, progress)
        cluster_threads = 0
        if fitting.workers or fitting.scheduler:
            from corelet.app.cli.cluster import connect

            cluster_threads = stack.enter_context(connect(fitting, scratch))
        if running.threads is not None or not is_light:
            stack.enter_context(use_threads(running.threads))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *args, **kwargs: speaker.notify(str(message))
        workspace = Workspace(
            scratch,
            memory,
            _read_options(reading, speaker),
            Style.from_settings(reading.decimal, reading.date_order),
            progress,
            running.threads,
            fitting.seed,
            checkpoint,
            cluster_threads,
        )
        yield workspace, speaker
