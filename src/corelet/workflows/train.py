"""Train on a file: tune, fit, score, take in the held-out rows, and save."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from corelet import policy
from corelet._types import Array
from corelet.estimators.encoded import EncodedModel
from corelet.estimators.search import CoresetSearchCV, default_grid
from corelet.estimators.storage import file_size, save
from corelet.report.headlines import training_headlines
from corelet.report.page import Chart, Page
from corelet.report.scores import NO_FIGURES, accuracy_figures, model_confusion
from corelet.training.guessing import NO_BETTER_THAN_A_GUESS
from corelet.workflows.split import Split
from corelet.workflows.workspace import Workspace

REWEIGHTED_PROBABILITIES = (
    "With `class_weight` the probabilities are those of equally common classes, so they overstate "
    "the rare ones."
)
_CHARTED_ROWS = 5000


def train(
    workspace: Workspace,
    split: Split,
    classifier: Any,
    output: Path,
    *,
    tune: Collection[str] | None = None,
    certify: bool = False,
    duality_gap: bool = False,
    draw: bool = False,
) -> tuple[dict[str, Any], Page]:
    """The summary and the report, with charts if ``draw``. ``tune`` names what may be chosen."""
    seed, expected, refine = workspace.seed, split.file.survey.input_format, classifier.refine
    classifier.set_params(max_memory=workspace.memory, n_jobs=workspace.threads)
    started, tuned = time.perf_counter(), None
    if tune is not None:
        grid = {
            name: values if name in tune else [getattr(classifier, name)]
            for name, values in default_grid(classifier, split.fitted).items()
        }
        search = CoresetSearchCV(classifier, grid).fit(split.fitted)
        classifier, tuned = search.best_estimator_, search.best_params_
    else:
        classifier.fit(split.fitted)
    seconds = time.perf_counter() - started
    model = EncodedModel(classifier, expected)
    counts: Array | None = None
    if split.scored is not None:
        counts = np.sum(list(split.scored.map(lambda block: model_confusion(model, block))), axis=0)
        if (
            counts.trace() <= counts[:-1].sum(axis=1).max() < counts.sum()
            and not classifier.class_weight
        ):
            workspace.notify(NO_BETTER_THAN_A_GUESS)
    if classifier.probability and classifier.class_weight:
        workspace.notify(REWEIGHTED_PROBABILITIES)
    charts: list[Chart] = []
    if draw:
        from corelet.report.charts import training_charts

        charts = training_charts(
            model, split.fitted, split.scored_sample(_CHARTED_ROWS), counts, seed
        )

    refitted = split.fitted is not split.whole and split.whole.n_rows <= policy.REFIT_ROWS
    data = split.whole if refitted else split.fitted
    started = time.perf_counter()
    if refitted:
        classifier.set_params(warm_start=True, refine=False).fit(data)
    seconds += time.perf_counter() - started
    certificate = (
        classifier.certificate(data, duality_gap=duality_gap) if certify or duality_gap else None
    )
    # These describe this machine and this run, not the model.
    classifier.set_params(
        warm_start=False, refine=refine, max_memory=None, n_jobs=None, device=None
    )
    save(model, output)

    n_core = classifier.core_points_.shape[0]
    summary = (NO_FIGURES if counts is None else accuracy_figures(counts)) | {
        "scored_on": split.scored_on,
        "refitted": refitted,
        "n_rows": data.n_rows,
        "n_features": data.n_features,
        "classes": expected.labels.levels,
        "n_core": n_core,
        "reduction": data.n_rows / n_core,
        "model_bytes": output.stat().st_size if output.is_file() else file_size(model),
        "fit_seconds": seconds,
        "tuned": tuned,
        "certificate": certificate,
    }
    about = (
        f"{type(classifier).__name__}, {classifier.kernel} kernel, C = {classifier.C:g}, "
        f"gamma = {classifier.gamma_:.3g}; {data.n_features:,} features, {len(data.strata)} classes"
    )
    headlines = training_headlines(summary)
    return summary, Page(f"A model of {split.name}", about, headlines, charts, certificate)
