"""Compile loops with Numba: on first use, cached on disk, and free of the GIL."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Enough freedom to vectorise sums, while infinity and NaN keep their meaning.
# Test for them by comparison: isfinite computes x - x, which "reassoc" folds to zero.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


class _Announcer(event.Listener):  # type: ignore[misc]
    """Explains the pause, the first time that one of our loops is not in the cache."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("corelet"):
            self.said = True
            print("corelet: compiling its loops for this machine, once.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def compiled(function: F) -> F:
    """Compile a loop that Python calls."""
    try:
        return cast(F, numba.njit(function, nogil=True, cache=True, **_OPTIONS))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return cast(F, numba.njit(function, nogil=True, **_OPTIONS))


def _prefetch(context: Any, array: Any, offset: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = target.make_array(array)(target, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(value) for value in (0, 3, 1)]  # To read, kept near, as data.
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, *flags],
        )
        return target.get_dummy_value()

    return numba.types.none(array, offset), generate


# In a compiled loop, ``prefetch(array, offset)`` asks for an element that is needed soon.
prefetch = intrinsic(_prefetch)


def formula(function: F) -> F:
    """Mark a formula that stays plain Python and is also inlined into compiled loops."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))
