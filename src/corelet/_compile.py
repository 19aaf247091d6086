"""Compile loops with Numba: on first use, cached on disk, and free of the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Enough freedom to vectorise sums, while infinity and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Compile a loop that Python calls."""
    try:
        return cast(F, numba.njit(function, nogil=True, cache=True, **_OPTIONS))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return cast(F, numba.njit(function, nogil=True, **_OPTIONS))


def formula(function: F) -> F:
    """Mark a formula that stays plain Python and is also inlined into compiled loops."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))
