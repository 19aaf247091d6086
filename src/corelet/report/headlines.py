"""The few figures that a command prints, and that open its report."""

from typing import Any

from corelet.rows.memory import format_size

Headline = tuple[str, str, str]


def score_headlines(summary: dict[str, Any]) -> list[Headline]:
    """Accuracy, if there were rows to measure it on."""
    if summary["accuracy"] is None:
        return [("Accuracy", "unknown", "too few rows to hold any out; give a test file")]
    low, high = summary["accuracy_interval"]
    learners = list(summary.get("learners", ()))
    by = ", ".join(learners) or "mean recall of the classes"
    by = f"mean of {by}" if len(learners) > 1 else by
    return [
        (
            "Accuracy",
            f"{summary['accuracy']:.2%}",
            f"95% interval {low:.1%} to {high:.1%}, on {summary['scored_rows']:,} "
            f"{summary['scored_on']} rows",
        ),
        ("Balanced accuracy", f"{summary['balanced_accuracy']:.2%}", by),
    ]


def training_headlines(summary: dict[str, Any]) -> list[Headline]:
    """For ``corelet train``."""
    refit = ", held-out rows included" if summary["refitted"] else ""
    lines = [
        *score_headlines(summary),
        (
            "Core points",
            f"{summary['n_core']:,}",
            f"from {summary['n_rows']:,} rows{refit}: {summary['reduction']:,.1f}× fewer",
        ),
        (
            "Model file",
            format_size(summary["model_bytes"]),
            f"fitted in {summary['fit_seconds']:.1f} s",
        ),
    ]
    if summary["tuned"]:
        lines.append(
            (
                "Tuned",
                f"C = {summary['tuned']['C']:g}",
                ", ".join(f"{k} = {v:.3g}" for k, v in summary["tuned"].items() if k != "C"),
            )
        )
    if gap := (summary["certificate"] or {}).get("duality"):
        lines.append(
            (
                "Duality gap",
                f"{gap['relative_gap']:.2%}",
                "of the objective, at most, is owed to the core set",
            )
        )
    return lines


def condensing_headlines(summary: dict[str, Any]) -> list[Headline]:
    """For ``corelet condense``."""
    size = (
        f"from {summary['n_rows']:,}: {summary['reduction']:,.1f}× fewer; method: "
        f"{summary['method']}"
    )
    lines = [*score_headlines(summary), ("Rows", f"{summary['n_condensed']:,}", size)]
    for key, name in (("random", "Random rows"), ("full_data", "Full data")):
        if figures := summary["baselines"].get(key):
            rows = f"{figures['n_rows']:,} rows"
            rows = f"subsampled to {rows}" if figures["subsampled"] else rows
            lines.append(
                (
                    name,
                    f"{figures['accuracy']:.2%}",
                    f"balanced {figures['balanced_accuracy']:.2%}; {rows}",
                )
            )
    return lines
