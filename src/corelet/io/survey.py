"""The first pass over a training file: keep its batches, count its labels, and fit an encoding."""

import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from corelet._types import Progress
from corelet.io import limits
from corelet.io.batch import Batch
from corelet.io.columns import Notify, Number
from corelet.io.encoding import Encoding, MatrixEncoding, TableEncoding, find_column, resolve_column
from corelet.io.inference import infer_column, report_merges
from corelet.io.options import ColumnChoices
from corelet.io.readers import Source
from corelet.io.values import Style, as_text, detect_style
from corelet.io.vocabulary import UNSEEN, Vocabulary, count_spellings, is_filled, key_of, quote_some
from corelet.rows.block import uniform
from corelet.rows.dataset import Moments, as_floats, moments

# Columns are judged on a uniform sample of about this many cells, and at least this many rows.
_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 3_000_000, 2000
_USUAL_LABELS = ("label", "class", "target", "y")
# Rows of this many bytes are taken for pixels. Those share one scale, or a rim that is nearly
# always black would be blown up.
_LEAST_PIXELS = 64
_TOTALS = ("total", "totals", "grand total", "sum")
_PARSED_FORMATS = ("csv", "jsonl", "svmlight", "xlsx", "images")


class Replay:
    """A source's batches once more. Those of text wait in a scratch file, already parsed."""

    def __init__(self, source: Source, scratch: Path) -> None:
        self._source, self._count = source, 0
        self._path = scratch / "batches" if source.format in _PARSED_FORMATS else None

    def record(self) -> Iterator[Batch]:
        """The batches, for the first time."""
        for batch in self._source.batches():
            if self._path is not None:
                with self._path.open("ab") as file:
                    pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
                self._count += 1
            yield batch

    def __iter__(self) -> Iterator[Batch]:
        if self._path is None:
            yield from self._source.batches()
            return
        with self._path.open("rb") as file:  # Only this process has written there.
            for _ in range(self._count):
                yield pickle.load(file)


@dataclass(frozen=True)
class Survey:
    """What the first pass learned."""

    encoding: Encoding
    labels: Vocabulary
    weight_column: str | None
    dropped: tuple[str, ...]
    n_rows: int


def label_cells(batch: Batch, label: str | None) -> pl.Series:
    """The batch's labels: its own, or else a column of its table."""
    if batch.labels is not None:
        return batch.labels
    if batch.frame is None or label is None:
        raise ValueError("The file has no labels. Give them with --labels FILE.")
    cells = batch.frame[label]
    return as_text(cells).str.to_titlecase() if cells.dtype == pl.Boolean else cells


def survey(
    batches: Iterator[Batch], choices: ColumnChoices, notify: Notify, progress: Progress
) -> Survey:
    """Read every batch once."""
    spellings: Counter[str] = Counter()
    first, n_rows = None, 0
    for batch in batches:
        if first is None:
            first = batch
            study = (
                _MatrixStudy(first, choices)
                if first.frame is None
                else _TableStudy(first, choices, notify)
            )
        spellings += count_spellings(label_cells(batch, study.label))
        if len(spellings) > 2 * limits.MAX_CLASSES:
            _vocabulary(spellings, study.label, notify)
        study.add(batch, n_rows)
        n_rows += len(batch)
        progress("Reading rows", n_rows, None)
    if first is None:
        raise ValueError("The file has no rows.")
    labels = _vocabulary(spellings, study.label, notify)
    return Survey(study.encoding(labels), labels, study.weight, study.dropped, n_rows)


def _vocabulary(spellings: Counter[str], label: str | None, notify: Notify) -> Vocabulary:
    name = label or "label"
    if totals := [text for text in spellings if key_of(text) in _TOTALS and spellings[text] == 1]:
        notify(f"Skipped the row labelled {quote_some(totals)}, as a row of totals.")
        spellings = spellings - Counter(totals)
    labels = Vocabulary.of(spellings, keep_missing=False)
    if not labels.levels:
        raise ValueError(f"The label column {name!r} is empty. Check --label.")
    n_classes, remedy = (
        len(labels.levels),
        "Check --label: corelet predicts classes, not quantities.",
    )
    limits.require_within(n_classes, limits.MAX_CLASSES, f"Classes in {name!r}", remedy)
    n_labelled = sum(count for text, count in spellings.items() if key_of(text))
    if (
        n_classes > max(20, n_labelled / 3)
        and n_classes > sum(count > 1 for count in spellings.values()) * 1.5
    ):
        raise ValueError(
            f"Column {name!r} has {n_classes:,} values in {n_labelled:,} rows. {remedy}"
        )
    if n_unlabelled := spellings.total() - n_labelled:
        marks = sorted(text for text in spellings if text and not key_of(text))
        reason = f" {quote_some(marks)} means missing; rename it if it is a class." * bool(marks)
        notify(f"Skipped {n_unlabelled:,} row(s) without a label.{reason}")
    report_merges(name, labels, list(spellings), notify)
    if lone := [
        level for level in labels.levels if spellings[level] == 1 and n_labelled > 10 * n_classes
    ]:
        notify(f"Only one row has the label {quote_some(lone)}. Is it a typing error?")
    return labels


class _TableStudy:
    """Keeps a uniform sample of a table's rows, however they are sorted."""

    def __init__(self, first: Batch, choices: ColumnChoices, notify: Notify) -> None:
        assert first.frame is not None
        self._first, self._choices, self._notify = first, choices, notify
        names = first.frame.columns
        self.label = None
        if choices.label is not None:
            self.label = resolve_column(choices.label, names, "--label")
        elif first.labels is None:
            usual = (find_column(name, names) for name in _USUAL_LABELS)
            self.label = next(filter(None, usual), names[-1])
            notify(f"The label is taken to be column {self.label!r}. Use --label for another.")
        self.weight = choices.weight and resolve_column(choices.weight, names, "--weight")
        self.dropped = tuple(resolve_column(name, names, "--drop") for name in choices.drop)
        self._frames: list[pl.DataFrame] = []
        self._draws, self._share = np.empty(0), 1.0
        self._most = max(_SAMPLE_CELLS // len(names), _LEAST_SAMPLE_ROWS)

    def add(self, batch: Batch, start: int) -> None:
        assert batch.frame is not None
        labelled = is_filled(label_cells(batch, self.label))
        draws = uniform(np.arange(start, start + len(batch)), 0)
        kept = labelled & (draws < self._share)
        self._frames.append(batch.frame.filter(kept))
        self._draws = np.concatenate([self._draws, draws[kept]])
        if len(self._draws) > self._most:
            self._share *= 0.7 * self._most / len(self._draws)
            kept = self._draws < self._share
            self._frames, self._draws = [self._sample().filter(kept)], self._draws[kept]

    def _sample(self) -> pl.DataFrame:
        return pl.concat(self._frames, how="diagonal_relaxed")

    def encoding(self, labels: Vocabulary) -> TableEncoding:
        sample, choices, first = self._sample(), self._choices, self._first
        forced = {
            resolve_column(name, sample.columns, "--numeric"): "number" for name in choices.numeric
        }
        forced |= {
            resolve_column(name, sample.columns, "--categorical"): "category"
            for name in choices.categorical
        }
        style, ignored = first.style, {self.label, self.weight, *self.dropped}
        if self.label is not None:
            sample = sample.filter(labels.codes(sample[self.label]) != UNSEEN)
            for name in sample.columns:
                if (
                    name not in ignored
                    and name not in forced
                    and sample.height > 20
                    and sample[name].equals(sample[self.label])
                ):
                    self._notify(f"Left out column {name!r}: it repeats the label.")
                    ignored.add(name)
        if sample.columns[-1] in ("weight", "row_weight") and sample.columns[-1] not in ignored:
            self._notify(
                f"Column {sample.columns[-1]!r} is used as a feature. For row weights, name "
                "it with --weight."
            )
        if style.decimal is None or style.day_first is None:
            style = style.otherwise(detect_style(sample[:: -(-sample.height // 1000) or 1]))
        style = style.otherwise(first.likely_style)
        inferred = (
            infer_column(
                cells,
                style,
                forced=forced.get(cells.name),
                scale=choices.scale,
                notify=self._notify,
            )
            for cells in sample.iter_columns()
            if cells.name not in ignored
        )
        encoding = TableEncoding(
            tuple(filter(None, inferred)),
            tuple(sample.columns),
            self.label,
            first.has_header,
            Style(),
        )
        if not encoding.columns:
            raise ValueError(
                "No column is left to learn from. Check --sep, --label and --drop; free "
                "text must be turned into numbers first."
            )
        if choices.scale and (peak := _pixel_peak(sample, encoding)):
            pixels = (
                replace(c, offset=0.0, scale=peak)
                for c in encoding.columns
                if isinstance(c, Number)
            )
            encoding = replace(encoding, columns=tuple(pixels))
        limits.require_within(encoding.n_features, limits.MAX_FEATURES, "Encoded features")
        return replace(encoding, style=style, separator=first.separator)


def _pixel_peak(sample: pl.DataFrame, encoding: TableEncoding) -> float | None:
    """The largest value of a table that is a picture in each row: many columns, all of bytes."""
    whole = [c.name for c in encoding.columns if type(c) is Number and c.decimals == 0]
    if len(whole) < max(len(encoding.columns), _LEAST_PIXELS):
        return None
    values = sample.select(whole).cast(pl.Float32, strict=False).to_numpy()
    return float(values.max()) if values.min() >= 0 and values.max() <= 255 else None


class _MatrixStudy:
    """Gathers the statistics that scale a matrix."""

    label = weight = None
    dropped: tuple[str, ...] = ()

    def __init__(self, first: Batch, choices: ColumnChoices) -> None:
        if choices.weight or choices.drop or choices.categorical or choices.numeric:
            raise ValueError("--weight, --drop, --categorical and --numeric apply to tables only.")
        self._first, self._scale = first, choices.scale
        self._moments: Moments | None = None
        self._largest, self._whole = np.zeros(1), True

    def add(self, batch: Batch, start: int) -> None:
        if sparse.issparse(batch.X):
            self._largest = np.pad(
                self._largest, (0, max(batch.X.shape[1] - len(self._largest), 0))
            )
            np.maximum.at(self._largest, batch.X.indices, np.abs(np.nan_to_num(batch.X.data)))
            self._whole &= bool((batch.X.data == np.rint(batch.X.data)).all())
        elif batch.X.shape[1] != self._first.X.shape[1]:
            raise ValueError("The files have different numbers of features.")
        else:
            part = moments(as_floats(batch.X), np.ones(len(batch)))
            self._moments = part if self._moments is None else self._moments.merge(part)

    def encoding(self, labels: Vocabulary) -> MatrixEncoding:
        first, columns = self._first, self._moments
        if (
            columns is None
        ):  # Sparse rows are divided by each feature's largest size, and stay sparse.
            first_index = 0 if self._largest[0] or len(self._largest) == 1 else 1
            largest = self._largest[first_index:]
            scale = np.where((largest > 0) & self._scale, largest, 1.0)
            return MatrixEncoding(
                np.zeros(len(scale)),
                scale,
                scale.shape,
                "int64" if self._whole else "float32",
                first_index,
            )
        shape, spread = first.row_shape or columns.mean.shape, np.sqrt(columns.variance)
        offset, scale = np.zeros(len(spread)), np.ones(len(spread))
        is_pixels = len(shape) > 1 or (first.X.dtype == np.uint8 and len(spread) >= _LEAST_PIXELS)
        if self._scale and is_pixels:
            scale *= max(columns.high.max(), -columns.low.min()) or 1
        elif self._scale:
            plain = (spread <= 1e-7 * np.abs(columns.mean)) | (
                (columns.low == 0) & (columns.high == 1)
            )
            offset, scale = np.where(plain, 0, columns.mean), np.where(plain, 1, spread)
        return MatrixEncoding(offset, scale, tuple(shape), first.X.dtype.name)
