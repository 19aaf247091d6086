"""Teach a file of new rows to a model that has kept some of its old ones."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corelet.app.workflows.apply import load_model, task_of
from corelet.app.workflows.loading import labelled_blocks, split_label
from corelet.app.workflows.survey import label_cells
from corelet.app.workflows.workspace import Workspace
from corelet.core.rows import Dataset
from corelet.core.rows.disk import Spool
from corelet.data.files.readers import Source
from corelet.data.inputs.format import InputFormat
from corelet.data.kept_rows import KeptRows, count_categories, with_new_levels
from corelet.data.tables.cells import without_final_dots
from corelet.data.tables.series import count_spellings
from corelet.data.tables.table_encoding import TableEncoding
from corelet.data.tables.vocabulary import LITERAL_MARKS, Vocabulary
from corelet.estimators.encoded import as_encoded
from corelet.estimators.inspection.reference import updated_histograms
from corelet.estimators.model_file import file_size, save
from corelet.estimators.policy import LEAST_INTERVAL_ROWS
from corelet.estimators.svr import CoresetSVR
from corelet.model.parts import count_points


def update(
    workspace: Workspace,
    path: Path,
    data: Path,
    label: Sequence[str],
    labels: Path | None,
    output: Path,
) -> dict[str, Any]:
    """Fit the kept rows and the file's together, and save the result."""
    model = load_model(path, workspace.threads)
    estimator, old_format = model.estimator, model.input_format
    if not hasattr(estimator, "kept_rows_"):
        raise ValueError(f"{path} kept no rows, so it would forget. Train it with `updatable`.")
    if model.model_.bank is not None:
        raise ValueError("A model of signals is updated in Python, with partial_fit.")
    source = workspace.source(data, labels, label, old_format)
    expected, kept = _widened(workspace, source, label, old_format, estimator.kept_rows_)
    strata = getattr(estimator, "classes_", np.zeros(1, int))
    if new_classes := old_format.labels.unseen(expected.labels.levels):
        strata = expected.labels.typed()

    old_rows = kept.block(kept.labels)
    spool = Spool(workspace.scratch / "rows", workspace.memory / 3)
    spool.append(old_rows)
    n_rows = 0
    for block in labelled_blocks(
        workspace, source, expected, task_of(model), label, old_format.weight
    ):
        spool.append(replace(block, index=block.index + len(old_rows)))
        n_rows += len(block)
    estimator.set_params(max_memory=workspace.memory)
    if isinstance(estimator, CoresetSVR):  # The old intervals would not hold for the new model.
        estimator.set_params(intervals=len(old_rows) + n_rows >= LEAST_INTERVAL_ROWS)
    all_rows = Dataset.scan(spool.rows(), strata)
    encodings = old_format.encoding, expected.encoding
    histograms = updated_histograms(model.model_, kept, all_rows, *encodings)
    estimator._learn_from(replace(all_rows, source_format=expected, histograms=histograms))
    updated = as_encoded(estimator.set_params(max_memory=None, n_jobs=None))
    save(updated, output)
    return {
        "n_rows": n_rows,
        "new_classes": new_classes,
        "kept_rows": len(estimator.kept_rows_.y),
        "n_core": count_points(estimator.model_.machine),
        "model_bytes": output.stat().st_size if output.is_file() else file_size(updated),
    }


def _widened(
    workspace: Workspace,
    source: Source,
    label: Sequence[str],
    old_format: InputFormat,
    kept: KeptRows,
) -> tuple[InputFormat, KeptRows]:
    """Add the file's new categories and classes to the format, and convert the kept rows."""
    encoding, labels = old_format.encoding, old_format.labels
    spellings: Counter[str] = Counter()
    category_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for batch in source.batches():
        with_labels, columns, inputs = split_label(batch, old_format, label, optional=False)
        if labels.levels:
            cells = without_final_dots(
                label_cells(with_labels, columns[0]), labels, workspace.notify
            )
            spellings += count_spellings(cells)
        if isinstance(encoding, TableEncoding) and inputs.frame is not None:
            table = old_format.align(inputs.frame.to_dict(), inputs.has_header)
            for name, counts in count_categories(encoding, table).items():
                category_counts[name] += counts
    if isinstance(encoding, TableEncoding):
        encoding, kept = with_new_levels(encoding, category_counts, kept)
    if unseen := labels.unseen(spellings):
        # Spellings that were kept apart, such as "a" and "A" or a class "NA", must stay apart.
        literal_marks = LITERAL_MARKS & set(labels.levels)
        labels = Vocabulary.of(
            Counter([*labels.levels, *unseen]),
            keep_missing=False,
            apart=labels.exact.keys() | literal_marks,
        )
        new_numbers = np.array([labels.code(level) for level in old_format.labels.levels])
        kept = replace(kept, y=new_numbers[kept.y], labels=labels.typed())
    return replace(old_format, encoding=encoding, labels=labels), kept
