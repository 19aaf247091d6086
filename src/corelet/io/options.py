"""What the user has said about a file, and where to tell them what was assumed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


def _ignore(notice: str) -> None:
    pass


@dataclass(frozen=True)
class ReadOptions:
    """Each field settles one thing that is otherwise detected."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    sheet: str | None = None
    # The labels of a file that holds only features.
    labels: Path | None = None
    # Column names that are expected, which tell a header from data.
    known_names: tuple[str, ...] = ()
    # The shape that pictures must be given, once a model has fixed it.
    row_shape: tuple[int, ...] | None = None
    notify: Callable[[str], None] = field(default=_ignore, compare=False)


@dataclass(frozen=True)
class ColumnChoices:
    """The roles that the user has given to columns, each by name or position."""

    label: str | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    scale: bool = True
