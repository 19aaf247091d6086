"""``corelet train`` and ``corelet condense``: from flags to an estimator, and back to a summary."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from corelet.cli.console import Speaker
from corelet.cli.flags import Budget, Model
from corelet.estimators.base import validate
from corelet.estimators.classifiers import CoresetODM, CoresetSVC
from corelet.estimators.condenser import Condenser
from corelet.estimators.machine import KernelMachine
from corelet.report.page import Page, write_page


def _number_or_word(text: str | None, kind: type) -> Any:
    try:
        return kind(text)
    except (TypeError, ValueError):
        return text


def classifier_for(flags: Model, seed: int) -> KernelMachine:
    """The classifier that the flags describe."""
    is_odm = flags.loss == "odm"
    if not is_odm and (flags.theta is not None or flags.mu is not None):
        raise ValueError("--theta and --mu need --loss odm.")
    names = ["C", "degree", "coef0", "nu", "theta", "mu", "kernel", "solver"]
    names += ["diameter", "refine", "tol", "max_iter", "device"]
    params: dict[str, Any] = {name: getattr(flags, name) for name in names} | {
        "loss": None if is_odm else flags.loss,
        "gamma": _number_or_word(flags.gamma, float),
        "n_core": _number_or_word(flags.n_core, int),
        "class_weight": "balanced" if flags.balanced else None,
        "probability": flags.proba,
        "random_state": seed,
    }
    classifier = (CoresetODM if is_odm else CoresetSVC)(
        **{name: value for name, value in params.items() if value is not None}
    )
    validate(classifier)
    return classifier


def condenser_for(flags: Budget) -> Condenser:
    """The condenser that the flags describe."""
    if flags.per_class and flags.size:
        raise ValueError("Give --per-class or --size, not both.")
    if flags.method == "matching" and (flags.size or flags.real_only or (flags.per_class or 1) > 1):
        raise ValueError("--method matching makes one synthetic row per class.")
    settings: dict[str, Any] = {
        "size": flags.size,
        "real_only": flags.real_only,
        "clip": flags.clip,
    }
    return Condenser(flags.per_class or 10, flags.target, weighted=flags.weights, **settings)


def finish(speaker: Speaker, summary: dict[str, Any], page: Page, report: Path | None) -> None:
    """Write the report if one is wanted, and print the summary."""
    if report is not None:
        write_page(replace(page, notices=speaker.notices), report)
    speaker.show(summary, page.headlines)
