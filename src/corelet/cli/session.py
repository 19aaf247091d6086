"""What the commands that read data share: scratch space, threads, notices, and held-out rows."""

import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corelet._progress import progress_bar
from corelet._types import Array, Progress
from corelet.cli import console
from corelet.cli.flags import Columns, Fitting, Labels, Reading, Running, Scoring
from corelet.estimators.inputs import require_two_classes
from corelet.io.atomic import check_outputs
from corelet.io.checkpoint import CheckpointedRows, clear_checkpoint, open_checkpoint
from corelet.io.encoding import Encoding, MatrixEncoding
from corelet.io.loading import TrainingFile, labelled_blocks, load_training
from corelet.io.options import ColumnChoices, ReadOptions
from corelet.io.readers import Source
from corelet.io.vocabulary import Vocabulary
from corelet.rows import Block, Dataset, LocalRows, Rows, use_threads
from corelet.rows.disk import Spool
from corelet.rows.memory import memory_budget

# The interpreter, its libraries and the readers' buffers take about this much of a budget.
_OVERHEAD = 500e6
_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.2, 20_000
_SCRATCH_PREFIX = "corelet-scratch-"


@dataclass(frozen=True)
class Split:
    """A training file as rows to fit and rows to score, which are None if there are too few."""

    name: str
    file: TrainingFile
    whole: Dataset
    fitted: Dataset
    scored: Rows | None
    scored_on: str
    report: Path | None

    def scored_sample(self, size: int) -> Block | None:
        """At most about ``size`` of the scored rows, of classes that training saw."""
        if self.scored is None:
            return None
        chance = np.append(np.full(len(self.whole.classes), size / self.scored.sum(len)), 0)
        return self.scored.sample(chance, 11).collect()


@dataclass
class Session:
    """One command's resources."""

    running: Running
    reading: Reading
    fitting: Fitting
    scratch: Path
    memory: int
    progress: Progress
    cluster_threads: int = 0
    notices: list[str] = field(default_factory=list)
    # The summary gives way when the result itself goes to standard output.
    owns_stdout: bool = True

    def notify(self, notice: str) -> None:
        """Tell the user, but once for each matter, however many batches raise it."""
        if not any(
            told[:50] == notice[:50] and (told == notice or notice.startswith("Column"))
            for told in self.notices
        ):
            self.notices.append(notice)
            console.note(notice)

    def show(self, summary: dict[str, Any], headlines: Sequence[Sequence[str]]) -> None:
        """Print the result, for people or for scripts."""
        self.progress("", 0, 0)
        stream = sys.stdout if self.owns_stdout else sys.stderr
        if self.running.json:
            console.print_json(summary | {"notices": self.notices}, stream)
        else:
            console.print_table(headlines, stream)

    def source(
        self,
        path: Path,
        labels: Path | None,
        known: Sequence[str | None] = (),
        encoding: Encoding | None = None,
    ) -> Source:
        """The file, to be read as the flags say and as a model's encoding expects."""
        flags = self.reading
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(flags.sep or "", flags.sep)
        if separator is not None and (len(separator) != 1 or not separator.isascii()):
            raise ValueError(f"--sep must be one character, or 'tab', not {separator!r}.")
        if flags.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {flags.decimal!r}.")
        is_image = isinstance(encoding, MatrixEncoding) and encoding.is_image
        options = ReadOptions(
            separator=separator,
            header=flags.header,
            skip_rows=flags.skip_rows,
            encoding=flags.encoding,
            decimal=flags.decimal,
            day_first=None if flags.date_order is None else flags.date_order == "dmy",
            sheet=flags.sheet,
            labels=labels,
            known_names=tuple(filter(None, [*known, *getattr(encoding, "names", ())])),
            row_shape=getattr(encoding, "shape", None) if is_image else None,
            notify=self.notify,
        )
        return Source(path, options, self.scratch)

    def test_blocks(
        self, path: Path, labels: Labels, encoding: Encoding, classes: Vocabulary
    ) -> Iterator[Block]:
        """A labelled file, encoded as the training file was."""
        source, n_rows = self.source(path, labels.labels, [labels.label], encoding), 0
        for block in labelled_blocks(source, encoding, classes, labels.label, self.notify):
            n_rows += len(block)
            self.progress("Reading test rows", n_rows, None)
            yield block

    def split(
        self, path: Path, labels: Labels, columns: Columns, scoring: Scoring, spared: int = 1
    ) -> Split:
        """Read the training file. Holding rows out leaves each class ``spared`` at least."""
        choices = ColumnChoices(
            labels.label,
            columns.weight,
            tuple(columns.drop or ()),
            tuple(columns.categorical or ()),
            tuple(columns.numeric or ()),
            columns.scale,
        )
        if labels.label and labels.labels:
            raise ValueError("Give --label or --labels, not both.")
        source = self.source(path, labels.labels, [labels.label])
        file = load_training(
            source,
            choices,
            self.scratch,
            0 if self.cluster_threads else self.memory / 3,
            self.progress,
        )
        rows: Rows = file.rows
        if self.cluster_threads:
            from corelet.rows.cluster import ClusterRows

            rows = ClusterRows.of(file.rows, 4 * self.cluster_threads)
        if self.fitting.checkpoint is not None:
            rows = CheckpointedRows(rows, self.fitting.checkpoint, file.fingerprint)
        whole = Dataset.scan(rows, file.survey.labels.typed())
        require_two_classes(whole)
        split = partial(
            Split,
            "standard input" if str(path) == "-" else path.resolve().name,
            file,
            whole,
            report=scoring.report,
        )

        if scoring.test is not None:
            spool = Spool(self.scratch / "test", self.memory / 8)
            for block in self.test_blocks(
                scoring.test,
                Labels(None, scoring.test_labels),
                file.survey.encoding,
                file.survey.labels,
            ):
                spool.append(block)
            return split(whole, spool.rows(), "test")
        share = min(_HELD_OUT_SHARE, _HELD_OUT_ROWS / whole.n_rows)
        chance = share * (whole.class_counts * (1 - 1.5 * share) >= spared + 3)
        part = partial(_part, chance=chance, seed=self.fitting.seed + 10)
        held = whole.rows.derive(partial(part, held=True)).collect()
        if not len(held):
            return split(whole, None, "held-out")
        fitted = Dataset.scan(
            whole.rows.derive(partial(part, held=False), keep=file.in_memory), whole.classes
        )
        return split(fitted, LocalRows.of([held]), "held-out")


def _part(block: Block, chance: Array, seed: int, held: bool) -> Block:
    return block[(block.uniform(seed) < chance[block.y]) == held]


@contextmanager
def start(
    running: Running,
    reading: Reading,
    inputs: Sequence[Path | None],
    outputs: Sequence[Path | None],
    fitting: Fitting | None = None,
) -> Iterator[Session]:
    """Open a session. Its scratch files are removed however it ends."""
    check_outputs(outputs, inputs)
    for path in inputs:
        if path is not None and str(path) != "-" and not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
    fitting, budget = fitting or Fitting(), memory_budget(running.memory)
    memory, place = int(max(budget - _OVERHEAD, budget / 2)), running.scratch
    if (checkpoint := fitting.checkpoint) is not None:
        first_budget, n_passes = open_checkpoint(checkpoint, memory)
        memory, place = memory if running.memory else first_budget, place or checkpoint
        for leftover in checkpoint.glob(f"{_SCRATCH_PREFIX}*"):  # A killed run could not clean up.
            shutil.rmtree(leftover)
        if n_passes:
            console.note(f"Resuming from {n_passes} pass(es) stored in {checkpoint}.")
    with ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=place))
        )
        progress = stack.enter_context(progress_bar(sys.stderr.isatty()))
        session = Session(
            running,
            reading,
            fitting,
            scratch,
            memory,
            progress,
            owns_stdout=Path("-") not in outputs,
        )
        if fitting.workers or fitting.scheduler:
            from corelet.cli.cluster import connect

            session.cluster_threads = stack.enter_context(connect(fitting, scratch))
        stack.enter_context(use_threads(running.threads))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *where, **more: session.notify(str(message))
        yield session
    if checkpoint is not None:
        clear_checkpoint(checkpoint)
