"""What a compact model's C export takes on a Cortex-M0, worked out without a compiler."""

from typing import Any


def entry_bytes(n_curves: Any, is_number: Any) -> Any:
    """Those of one knot or level."""
    return n_curves + 2 * is_number


def table_bytes(size: Any, n_curves: Any, n_lanes: int, is_number: Any) -> Any:
    """Those of a column's table with its description; 0 without curves."""
    described = 4 + 2 * is_number
    return (described + size * entry_bytes(n_curves, is_number) + n_curves * n_lanes) * (
        n_curves > 0
    )
