"""``corelet condense``."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.cli.flags import Budget
from corelet.cli.session import Session, Split
from corelet.condense.domain import Domain
from corelet.condense.learners import learners_for
from corelet.estimators.condenser import Condenser
from corelet.estimators.matching import GradientMatching
from corelet.io.condensed import check_destination, restore, write_condensed
from corelet.report.baselines import Jury, baseline_sample, mean_figures, random_rows
from corelet.report.headlines import condensing_headlines
from corelet.report.scores import NO_FIGURES
from corelet.rows import Block

_SCORED_ROWS = 20_000
_MATCHED_ROWS = 100_000


@dataclass(frozen=True)
class _Result:
    rows: Block
    method: str
    losses: dict[str, Array]
    details: dict[str, Any]


def check(flags: Budget) -> None:
    """Refuse flags that contradict each other."""
    if flags.per_class and flags.size:
        raise ValueError("Give --per-class or --size, not both.")
    if flags.method == "matching" and (flags.size or flags.real_only or (flags.per_class or 1) > 1):
        raise ValueError("--method matching makes one synthetic row per class.")


def _class_numbers(classes: Array, labels: Array) -> Array:
    numbers = {label: at for at, label in enumerate(classes.tolist())}
    return np.array([numbers[label] for label in labels.tolist()])


def _by_contest(session: Session, split: Split, flags: Budget) -> _Result:
    condenser = Condenser(
        flags.per_class or 10,
        flags.target,
        size=flags.size,
        weighted=flags.weights,
        real_only=flags.real_only,
        clip=flags.clip,
        max_memory=session.memory,
        random_state=session.fitting.seed,
        n_jobs=session.running.threads,
    )
    data = split.fitted
    condenser._fit(data, None, None, split.file.survey.encoding.snap)
    y = _class_numbers(data.classes, condenser.labels_)
    rows = Block(condenser.samples_, y, condenser.sample_weight_, condenser.sample_indices_)
    details = {"candidates": condenser.scores_, "indices": rows.index, "certificate": None}
    return _Result(rows, condenser.method_, condenser.history_, details)


def _by_matching(session: Session, split: Split, flags: Budget, held: Block | None) -> _Result:
    data, seed = split.fitted, session.fitting.seed
    matching = GradientMatching(
        max_memory=session.memory, random_state=seed, n_jobs=session.running.threads
    )
    certificate = None
    # A certificate needs the very rows that were fitted, in memory and without weights.
    if (
        data.n_rows <= _MATCHED_ROWS
        and data.n_bytes <= session.memory / 8
        and not split.file.survey.weight_column
    ):
        real = data.rows.collect()
        fitted = real.X, data.classes[real.y]
        certificate = matching.fit(*fitted).certificate(
            *fitted, held_out=None if held is None else (held.X, data.classes[held.y])
        )
        for part in certificate["made_of"]:
            part["rows"] = real.index[part["rows"]].tolist()
        certificate["notes"].append(
            "It certifies the samples before they are rounded to the file's values."
        )
    else:
        session.notify("The rows are weighted or too many for a certificate.")
        matching.fit(data)
    X = Domain.of(data, flags.clip, split.file.survey.encoding.snap).finish(matching.samples_)
    y = _class_numbers(data.classes, matching.labels_)
    rows = Block(X, y, data.class_weights[y] / data.class_weights[y].mean(), np.full(len(y), -1))
    losses = {"discrepancy": matching.trace_["discrepancy"].ravel()}
    return _Result(
        rows,
        "gradient_matching",
        losses,
        {"candidates": None, "indices": rows.index, "certificate": certificate},
    )


def run(session: Session, split: Split, output: Path, flags: Budget) -> None:
    """Condense, write, and score what was written."""
    data, survey, seed = split.fitted, split.file.survey, session.fitting.seed
    check_destination(output, survey.encoding, flags.weights)
    held = split.scored_sample(_SCORED_ROWS)
    result = (
        _by_matching(session, split, flags, held)
        if flags.method == "matching"
        else _by_contest(session, split, flags)
    )
    condensed = restore(result.rows, split.file, flags.weights)
    write_condensed(condensed, split.file, output)
    rows = replace(result.rows, X=survey.encoding.encode(condensed.batch, lambda notice: None))

    figures, baselines, confusions, jury = NO_FIGURES, {}, {}, None
    if held is not None:
        jury = Jury(learners_for(flags.target), held, len(data.classes), seed)
        sets = {
            "condensed": rows,
            "random": random_rows(data, np.bincount(rows.y, minlength=len(data.classes)), seed),
            "full_data": baseline_sample(data, seed),
        }
        for done, (name, block) in enumerate(sets.items()):
            session.progress("Scoring beside the baselines", done, len(sets))
            weighted = bool(survey.weight_column) if name == "full_data" else flags.weights
            confusions[name] = jury.confusions(block, weighted=weighted)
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
    headlines = condensing_headlines(summary)
    if split.report is not None:
        from corelet.report.charts import condensing_charts
        from corelet.report.page import Page, write_page

        charts = condensing_charts(
            rows,
            data,
            survey.encoding,
            survey.labels.levels,
            jury,
            confusions,
            result.losses,
            flags.weights,
            seed,
        )
        about = "Scores are those of the rows as written. Condensing is not anonymisation."
        write_page(
            Page(
                f"{split.name}, condensed",
                about,
                headlines,
                charts,
                summary["certificate"],
                session.notices,
            ),
            split.report,
        )
    session.show(summary, headlines)
