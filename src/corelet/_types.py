"""Type names shared by every layer."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A dense array or a CSR matrix; the two have no common base class.
Matrix: TypeAlias = Any
# Told of each finished step: the stage's name, its steps so far, and their total if known.
Progress: TypeAlias = Callable[[str, int, int | None], None]
# Told of something that the user should know, in a sentence. Settings are named in `backticks`.
Notify: TypeAlias = Callable[[str], None]


def ignore(notice: str) -> None:
    """The listener that drops notices."""


def warn(notice: str) -> None:
    """The listener that makes each notice a warning."""
    warnings.warn(notice, stacklevel=3)


def silent(stage: str, done: int, total: int | None) -> None:
    """The progress listener that shows nothing."""
