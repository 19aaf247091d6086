"""``corelet train``."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.cli.flags import Model
from corelet.cli.session import Session, Split
from corelet.estimators.classifiers import CoresetODM, CoresetSVC
from corelet.estimators.machine import KernelMachine
from corelet.estimators.search import CoresetSearchCV
from corelet.io.encoded_model import EncodedModel
from corelet.io.model_file import save
from corelet.report.headlines import training_headlines
from corelet.report.scores import NO_FIGURES, accuracy_figures, model_confusion

# Past this many rows the held-out ones are too small a share to be worth a second fit.
_REFIT_ROWS = 400_000
_CHARTED_ROWS = 5000


def _number_or_word(text: str | None, kind: type) -> Any:
    try:
        return kind(text)
    except (TypeError, ValueError):
        return text


def build(flags: Model, seed: int) -> KernelMachine:
    """The classifier that the flags describe."""
    is_odm = flags.loss == "odm"
    if not is_odm and (flags.theta is not None or flags.mu is not None):
        raise ValueError("--theta and --mu need --loss odm.")
    names = (
        "C",
        "degree",
        "coef0",
        "nu",
        "theta",
        "mu",
        "diameter",
        "refine",
        "tol",
        "max_iter",
        "device",
    )
    params: dict[str, Any] = {name: getattr(flags, name) for name in names} | {
        "loss": None if is_odm else flags.loss,
        "kernel": flags.kernel,
        "solver": flags.solver,
        "gamma": _number_or_word(flags.gamma, float),
        "n_core": _number_or_word(flags.n_core, int),
        "class_weight": "balanced" if flags.balanced else None,
        "probability": flags.proba,
        "random_state": seed,
    }
    classifier = (CoresetODM if is_odm else CoresetSVC)(
        **{name: value for name, value in params.items() if value is not None}
    )
    classifier._validate_params()
    return classifier


def run(
    session: Session, split: Split, classifier: KernelMachine, output: Path, flags: Model
) -> None:
    """Fit, score, take in the held-out rows, and save."""
    seed, survey = session.fitting.seed, split.file.survey
    classifier.set_params(max_memory=session.memory, n_jobs=session.running.threads)
    started, tuned = time.perf_counter(), None
    if flags.tune:
        search = CoresetSearchCV(classifier)
        grid = search._grid(split.fitted)
        search.param_grid = {
            name: values if getattr(flags, name) is None else [getattr(classifier, name)]
            for name, values in grid.items()
        }
        classifier, tuned = search.fit(split.fitted).best_estimator_, search.best_params_
    else:
        classifier.fit(split.fitted)
    seconds = time.perf_counter() - started
    model = EncodedModel(classifier, survey.encoding, survey.labels)
    counts: Array | None = None
    if split.scored is not None:
        counts = np.sum(list(split.scored.map(lambda block: model_confusion(model, block))), axis=0)
    if split.report is not None:
        from corelet.report.charts import training_charts

        charts = training_charts(
            model, split.fitted, split.scored_sample(_CHARTED_ROWS), counts, seed
        )

    refitted = split.fitted is not split.whole and split.whole.n_rows <= _REFIT_ROWS
    data, started = split.whole if refitted else split.fitted, time.perf_counter()
    if refitted:
        classifier.set_params(warm_start=True, refine=False).fit(data)
    seconds += time.perf_counter() - started
    wants_certificate = session.running.json or split.report is not None or flags.duality_gap
    certificate = (
        classifier.certificate(data, duality_gap=flags.duality_gap) if wants_certificate else None
    )
    # These describe this machine and this run, not the model.
    classifier.set_params(
        warm_start=False, refine=flags.refine, max_memory=None, n_jobs=None, device=None
    )
    save(model, output)

    n_core = classifier.core_points_.shape[0]
    summary = (NO_FIGURES if counts is None else accuracy_figures(counts)) | {
        "scored_on": split.scored_on,
        "refitted": refitted,
        "n_rows": data.n_rows,
        "n_features": data.n_features,
        "classes": survey.labels.levels,
        "n_core": n_core,
        "reduction": data.n_rows / n_core,
        "model_bytes": output.stat().st_size,
        "fit_seconds": seconds,
        "tuned": tuned,
        "certificate": certificate,
    }
    headlines = training_headlines(summary)
    if split.report is not None:
        from corelet.report.page import Page, write_page

        about = (
            f"{type(classifier).__name__}, {classifier.kernel} kernel, C = {classifier.C:g}, "
            f"gamma = {classifier.gamma_:.3g}; {data.n_features:,} features, "
            f"{len(data.classes)} classes"
        )
        write_page(
            Page(
                f"A model of {split.name}", about, headlines, charts, certificate, session.notices
            ),
            split.report,
        )
    session.show(summary, headlines)
