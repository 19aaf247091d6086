"""The second pass over a file: encode its batches into rows, in memory or in a scratch file."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from corelet._types import Array
from corelet.estimators.input_format import InputFormat
from corelet.io.batch import Batch
from corelet.io.readers import Source
from corelet.rows import Block, LocalRows, join
from corelet.rows.base import MAX_BLOCK_ROWS
from corelet.rows.disk import Spool
from corelet.tables.cells import as_text, count_spellings, is_filled, without_final_dots
from corelet.tables.columns import Dialect, Number
from corelet.tables.encoding import TableEncoding
from corelet.tables.vocabulary import UNSEEN, find_column, quote_some, resolve_column
from corelet.workflows.features import BatchEncoder
from corelet.workflows.survey import Replay, Survey, label_cells, survey
from corelet.workflows.workspace import ColumnChoices, Workspace

# Several blocks are in flight at once, so those of wide rows are cut shorter.
_BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class TrainingFile:
    """A file's labelled rows, encoded, with the means to go back to its cells."""

    rows: LocalRows
    survey: Survey
    batches: Replay
    # A checksum of the encoded rows.
    fingerprint: int
    in_memory: bool


def load_training(source: Source, choices: ColumnChoices, workspace: Workspace) -> TrainingFile:
    """Fit an encoding to the file and apply it. Rows that memory cannot hold go to scratch."""
    batches = Replay(source, workspace.scratch)
    found = survey(batches.record(), choices, workspace)
    expected, dialect = found.input_format, Dialect()
    if isinstance(expected.encoding, TableEncoding):
        dialect = replace(expected.encoding.dialect, given=workspace.style)
    encoder = BatchEncoder(expected, workspace.style, source, dialect)

    def blocks() -> Iterator[Block]:
        start = 0
        for batch in batches:
            y = expected.labels.codes(label_cells(batch, expected.label))
            kept = np.flatnonzero(y != UNSEEN)
            labelled = batch if len(kept) == len(y) else batch[kept]
            weight = _weights(labelled, found.weight_column, dialect)
            for rows, X in encoder.encode(labelled):
                yield Block.of_classes(X, y[kept[rows]], weight[rows], start + kept[rows])
            start += len(y)
            workspace.progress("Encoding rows", start, found.n_rows)

    room = 0 if workspace.cluster_threads else workspace.memory / 3
    spool, fingerprint = Spool(workspace.scratch / "rows", room), 0
    size = int(np.clip(found.n_rows // 8 + 1, 512, MAX_BLOCK_ROWS))
    if isinstance(expected.encoding, TableEncoding) or not expected.encoding.keeps_sparse:
        size = min(size, max(_BLOCK_CELLS // expected.encoding.n_features, 16))
    for block in _reblocked(blocks(), size):
        spool.append(block)
        for array in (block.X.data if sparse.issparse(block.X) else block.X, block.y, block.weight):
            fingerprint = zlib.crc32(np.ascontiguousarray(array).data, fingerprint)
    return TrainingFile(spool.rows(), found, batches, fingerprint, spool.in_memory)


def _reblocked(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """Blocks of one size, so that how a file was cut changes no sum."""
    waiting: list[Block] = []
    for block in blocks:
        waiting.append(block)
        if sum(map(len, waiting)) >= size:
            rows = join(waiting)
            n_full = len(rows) // size * size
            yield from (rows[at : at + size] for at in range(0, n_full, size))
            waiting = [rows[n_full:]]
    if sum(map(len, waiting)):
        yield join(waiting)


def _weights(batch: Batch, column: str | None, dialect: Dialect) -> Array:
    if column is None or batch.frame is None:
        return np.ones(len(batch))
    cells = batch.frame[column]
    weights: Array = Number(column).parse(cells, dialect.of(column)).to_numpy(writable=True)
    if not (weights >= 0).all():
        bad = as_text(cells)[int(np.flatnonzero(~(weights >= 0))[0])]
        raise ValueError(
            f"Column {column!r} has the weight {bad or ''!r}; each must be a number, 0 or more."
        )
    return weights


def labelled_blocks(
    workspace: Workspace,
    path: Path,
    expected: InputFormat,
    label: str | None,
    labels_path: Path | None,
) -> Iterator[Block]:
    """A test file's labelled rows. Labels that training never saw are named, and get ``UNSEEN``."""
    labels, notify = expected.labels, workspace.notify
    source = workspace.source(path, labels_path, [label], expected)
    encoder = BatchEncoder(expected, workspace.style, source)
    spellings: Counter[str] = Counter()
    for batch in source.batches():
        cells, batch = _split_label(batch, expected, label)
        cells = without_final_dots(cells, labels, notify)
        y, labelled, index = (
            labels.codes(cells),
            is_filled(cells),
            spellings.total() + np.arange(len(cells)),
        )
        for rows, X in encoder.encode(batch):
            yield Block.of_classes(X, y[rows], np.ones(X.shape[0]), index[rows])[labelled[rows]]
        spellings += count_spellings(cells)
        workspace.progress("Reading test rows", spellings.total(), None)
    unseen = labels.unseen(spellings)
    n_unseen = sum(spellings[text] for text in unseen)
    n_known = sum(count for text, count in spellings.items() if labels.code(text) != UNSEEN)
    message = (
        f"{n_unseen:,} rows have labels that training never saw: {quote_some(unseen)}. The "
        f"model's are {quote_some(labels.levels)}."
    )
    if n_unseen > n_known:
        raise ValueError(f"{message} Mend the labels.")
    if not n_known:
        raise ValueError("The file has no labelled rows.")
    if unseen:
        notify(f"{message} They count as errors.")
    if n_skipped := spellings.total() - n_unseen - n_known:
        notify(f"Skipped {n_skipped:,} test row(s) without a label.")


def _split_label(batch: Batch, expected: InputFormat, label: str | None) -> tuple[pl.Series, Batch]:
    """The labels, and the batch to encode."""
    if batch.frame is None or batch.labels is not None:
        return label_cells(batch, None), batch
    frame = pl.DataFrame(dict(expected.align(batch.frame.to_dict(), batch.has_header)))
    stored = expected.label
    column = (
        resolve_column(label, frame.columns, "label")
        if label
        else stored and find_column(stored, frame.columns)
    )
    if not column:
        raise ValueError(
            f"The file lacks the label column{f' {stored!r}' if stored else ''}. Name it "
            "with `label`."
        )
    rest = replace(
        batch, frame=frame.drop(column), has_header=batch.has_header or stored is not None
    )
    return label_cells(replace(batch, frame=frame), column), rest
