"""Condense a file, and score the result beside random rows and all rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.condense.domain import Domain
from corelet.condense.learners import learners_for
from corelet.estimators.condenser import Condenser
from corelet.estimators.matching import GradientMatching
from corelet.report.baselines import Evaluation, baseline_sample, mean_figures, random_rows
from corelet.report.headlines import condensing_headlines
from corelet.report.page import Page
from corelet.report.scores import NO_FIGURES
from corelet.rows import Block, Dataset, stack
from corelet.tables.columns import Style
from corelet.workflows.features import BatchEncoder
from corelet.workflows.restore import check_destination, restore, write_condensed
from corelet.workflows.split import Split
from corelet.workflows.workspace import Workspace

_SCORED_ROWS = 20_000
_MATCHED_ROWS = 100_000


@dataclass(frozen=True)
class _Result:
    rows: Block
    method: str
    losses: dict[str, Array]
    details: dict[str, Any]


def _class_numbers(classes: Array, labels: Array) -> Array:
    numbers = {label: at for at, label in enumerate(classes.tolist())}
    return np.array([numbers[label] for label in labels.tolist()])


def _by_contest(data: Dataset, condenser: Condenser) -> _Result:
    condenser.fit(data)
    y = _class_numbers(data.strata, condenser.labels_)
    rows = Block.of_classes(
        condenser.samples_, y, condenser.sample_weight_, condenser.sample_indices_
    )
    details = {"candidates": condenser.scores_, "indices": rows.index, "certificate": None}
    return _Result(rows, condenser.method_, condenser.history_, details)


def _by_matching(
    workspace: Workspace, data: Dataset, weighted: bool, clip: bool, held: Block | None
) -> _Result:
    matching = GradientMatching(
        max_memory=workspace.memory, random_state=workspace.seed, n_jobs=workspace.threads
    )
    certificate = None
    # A certificate needs the very rows that were fitted, in memory and without weights.
    if data.n_rows <= _MATCHED_ROWS and data.n_bytes <= workspace.memory / 8 and not weighted:
        real = data.rows.collect()
        fitted = real.X, data.strata[real.y]
        certificate = matching.fit(*fitted).certificate(
            *fitted, held_out=None if held is None else (held.X, data.strata[held.y])
        )
        for part in certificate["made_of"]:
            part["rows"] = real.index[part["rows"]].tolist()
        certificate["notes"].append(
            "It certifies the samples before they are rounded to the file's values."
        )
    else:
        workspace.notify("The rows are weighted or too many for a certificate.")
        matching.fit(data)
    X = Domain.of(data, clip, data.rounding).finish(matching.samples_)
    y = _class_numbers(data.strata, matching.labels_)
    rows = Block.of_classes(X, y, data.weights[y] / data.weights[y].mean(), np.full(len(y), -1))
    losses = {"discrepancy": matching.trace_["discrepancy"].ravel()}
    details = {"candidates": None, "indices": rows.index, "certificate": certificate}
    return _Result(rows, "gradient_matching", losses, details)


def condense(
    workspace: Workspace,
    split: Split,
    condenser: Condenser,
    output: Path,
    *,
    matching: bool,
    draw: bool,
) -> tuple[dict[str, Any], Page]:
    """Condense, write, and score what was written. ``matching`` takes the published method."""
    survey, seed, weights = split.file.survey, workspace.seed, condenser.weighted
    expected = survey.input_format
    data = replace(split.fitted, rounding=expected.encoding.snap)
    check_destination(output, expected, weights)
    held = split.scored_sample(_SCORED_ROWS)
    if matching:
        result = _by_matching(workspace, data, bool(survey.weight_column), condenser.clip, held)
    else:
        condenser.set_params(
            max_memory=workspace.memory, random_state=seed, n_jobs=workspace.threads
        )
        result = _by_contest(data, condenser)
    condensed = restore(result.rows, split.file, weights)
    write_condensed(condensed, split.file, output)
    written = BatchEncoder(expected, Style("."), None).encode(condensed.batch)
    rows = replace(result.rows, X=stack([X for _, X in written]))

    figures, baselines, confusions, evaluation = NO_FIGURES, {}, {}, None
    if held is not None:
        evaluation = Evaluation(learners_for(condenser.target), held, len(data.strata), seed)
        sets = {
            "condensed": rows,
            "random": random_rows(data, np.bincount(rows.y, minlength=len(data.strata)), seed),
            "full_data": baseline_sample(data, seed),
        }
        for done, (name, block) in enumerate(sets.items()):
            workspace.progress("Scoring beside the baselines", done, len(sets))
            weighted = bool(survey.weight_column) if name == "full_data" else weights
            confusions[name] = evaluation.confusions(block, weighted=weighted)
            sampled = name == "full_data" and len(block) < data.n_rows
            baselines[name] = mean_figures(confusions[name]) | {
                "n_rows": len(block),
                "subsampled": sampled,
            }
        figures = mean_figures(confusions["condensed"])
        del baselines["condensed"]
    summary: dict[str, Any] = figures | {
        "scored_on": split.scored_on,
        "n_rows": split.whole.n_rows,
        "n_condensed": len(rows),
        "reduction": split.whole.n_rows / len(rows),
        "method": result.method,
        "baselines": baselines,
        **result.details,
    }
    charts = []
    if draw:
        from corelet.report.charts import condensing_charts

        charts = condensing_charts(
            rows, data, expected, evaluation, confusions, result.losses, weights, seed
        )
    about = "Scores are those of the rows as written. Condensing is not anonymisation."
    headlines = condensing_headlines(summary)
    return summary, Page(
        f"{split.name}, condensed", about, headlines, charts, summary["certificate"]
    )
