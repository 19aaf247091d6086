"""The second pass over a file: encode its batches into rows, in memory or in a scratch file."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from corelet._types import Array, Progress
from corelet.io.batch import Batch
from corelet.io.columns import Notify
from corelet.io.encoding import Encoding, MatrixEncoding, TableEncoding, find_column, resolve_column
from corelet.io.options import ColumnChoices
from corelet.io.readers import Source
from corelet.io.survey import Replay, Survey, label_cells, survey
from corelet.io.values import as_text, parse_numbers
from corelet.io.vocabulary import UNSEEN, Vocabulary, count_spellings, is_filled, quote_some
from corelet.rows import Block, LocalRows, join
from corelet.rows.base import MAX_BLOCK_ROWS
from corelet.rows.disk import Spool

# Rows are encoded in pieces of about this many features, so a wide one-hot table stays small.
_PIECE_CELLS = 1 << 22


@dataclass(frozen=True)
class TrainingFile:
    """A file's labelled rows, encoded, with the means to go back to its cells."""

    rows: LocalRows
    survey: Survey
    batches: Replay
    # A checksum of the encoded rows.
    fingerprint: int
    in_memory: bool


def load_training(
    source: Source, choices: ColumnChoices, scratch: Path, memory: float, progress: Progress
) -> TrainingFile:
    """Fit an encoding to the file and apply it, keeping at most ``memory`` bytes of rows loaded."""
    notify, batches = source.options.notify, Replay(source, scratch)
    found = survey(batches.record(), choices, notify, progress)
    label = found.encoding.label if isinstance(found.encoding, TableEncoding) else None

    def blocks() -> Iterator[Block]:
        start = 0
        for batch in pieces(batches, found.encoding):
            y = found.labels.codes(label_cells(batch, label))
            kept = np.flatnonzero(y != UNSEEN)
            if len(kept):
                labelled = batch if len(kept) == len(y) else batch[kept]
                X, weight = (
                    found.encoding.encode(labelled, notify),
                    _weights(labelled, found.weight_column),
                )
                yield Block(X, y[kept], weight, start + kept)
            start += len(y)
            progress("Encoding rows", start, found.n_rows)

    spool, fingerprint = Spool(scratch / "rows", memory), 0
    size = int(np.clip(found.n_rows // 8 + 1, 512, MAX_BLOCK_ROWS))
    for block in _reblocked(blocks(), size):
        spool.append(block)
        for array in (block.X.data if sparse.issparse(block.X) else block.X, block.y, block.weight):
            fingerprint = zlib.crc32(np.ascontiguousarray(array).data, fingerprint)
    return TrainingFile(spool.rows(), found, batches, fingerprint, spool.in_memory)


def pieces(batches: Iterable[Batch], encoding: Encoding) -> Iterator[Batch]:
    """The batches, cut so that none is large once it is encoded."""
    for batch in batches:
        stays_sparse = (
            batch.is_indexed and isinstance(encoding, MatrixEncoding) and not encoding.offset.any()
        )
        size = len(batch) if stays_sparse else max(_PIECE_CELLS // encoding.n_features, 256)
        yield from (
            [batch]
            if len(batch) <= size
            else (batch[at : at + size] for at in range(0, len(batch), size))
        )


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


def _weights(batch: Batch, column: str | None) -> Array:
    if column is None or batch.frame is None:
        return np.ones(len(batch))
    cells = batch.frame[column]
    weights = parse_numbers(cells, batch.style.otherwise(batch.likely_style)).to_numpy().copy()
    if not (weights >= 0).all():
        bad = as_text(cells)[int(np.flatnonzero(~(weights >= 0))[0])]
        raise ValueError(
            f"Column {column!r} has the weight {bad or ''!r}; each must be a number, 0 or more."
        )
    return weights


def labelled_blocks(
    source: Source, encoding: Encoding, labels: Vocabulary, label: str | None, notify: Notify
) -> Iterator[Block]:
    """A test file's labelled rows. Labels that training never saw are named, and get ``UNSEEN``."""
    spellings: Counter[str] = Counter()
    for batch in pieces(source.batches(), encoding):
        cells, batch = _split_label(batch, encoding, label)
        spellings += count_spellings(cells)
        y, labelled = labels.codes(cells), is_filled(cells)
        yield Block(encoding.encode(batch, notify), y, np.ones(len(y)), np.arange(len(y)))[labelled]
    unseen = labels.unseen(spellings)
    n_unseen, n_known = (
        sum(spellings[t] for t in texts)
        for texts in (unseen, [t for t in spellings if labels.code(t) != UNSEEN])
    )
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


def _split_label(batch: Batch, encoding: Encoding, label: str | None) -> tuple[pl.Series, Batch]:
    """The labels, and the batch to encode."""
    if batch.frame is None or batch.labels is not None:
        return label_cells(batch, None), batch
    frame = encoding.align(batch) if isinstance(encoding, TableEncoding) else batch.frame
    stored = encoding.label if isinstance(encoding, TableEncoding) else None
    column = (
        resolve_column(label, frame.columns, "--label")
        if label
        else stored and find_column(stored, frame.columns)
    )
    if not column:
        raise ValueError(
            f"The file lacks the label column{f' {stored!r}' if stored else ''}. Name it "
            "with --label."
        )
    rest = replace(
        batch, frame=frame.drop(column), has_header=batch.has_header or stored is not None
    )
    return label_cells(replace(batch, frame=frame), column), rest
