"""Exact (Clopper–Pearson) bounds on a rate measured on held-out rows."""

from scipy.special import betaincinv


def upper_bound(count: int, total: int, confidence: float) -> float:
    """A rate that the true one is below, with this confidence."""
    return 1.0 if count == total else float(betaincinv(count + 1, total - count, confidence))


def interval(count: int, total: int, confidence: float = 0.95) -> tuple[float, float]:
    """The two-sided interval."""
    each_side = (1 + confidence) / 2
    return 1 - upper_bound(total - count, total, each_side), upper_bound(count, total, each_side)
