"""Compile the automatic model's largest loops on two cores, the first time that they are needed.

A process compiles one loop at a time, and a table's loops take half a minute. So a second process
compiles those of the lookup model into the cache on disk, while this one compiles the others. Each
signature is given here by empty arguments of the right types.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.automatic.distil.steps import CurveIndex, descend
from corelet.automatic.lookup.forward import predict
from corelet.automatic.lookup.optimizer import OptimizerState, run_steps
from corelet.automatic.lookup.parameters import Architecture, BinnedRows, Parameters, f32
from corelet.automatic.trees.grower import Grown, Objective, grow
from corelet.core.kernels.profiles import apply_profile
from corelet.core.kernels.tables import add_vectors
from corelet.core.progress import show_stage
from corelet.core.rows.threads import n_threads

# The bytes that the second process takes, about. It runs only within four times as large a budget.
_PROCESS_BYTES = 300e6


def _empty(dtype: Any, n_axes: int = 1) -> Array:
    return np.empty((0,) * n_axes, dtype)


_VECTOR, _MATRIX, _INDICES = _empty(f32), _empty(f32, 2), _empty(np.intp)
_DOUBLES, _DOUBLE_MATRIX = _empty(float), _empty(float, 2)
_ARCHITECTURE = Architecture(_INDICES, _VECTOR, _INDICES, _VECTOR, 0, 0, 0, 0)
_PARAMS = Parameters._make([_MATRIX] * len(Parameters._fields))
_ROWS = BinnedRows(_empty(np.int32, 2), _MATRIX, _MATRIX, _MATRIX)
_STATE = OptimizerState(
    flat=_VECTOR,
    averaged=_VECTOR,
    learning_rates=_VECTOR,
    weight_decay=_VECTOR,
    bounds=_MATRIX,
    first_moment=_VECTOR,
    second_moment=_VECTOR,
    gradient_scales=_VECTOR,
    table_learning_rates=_DOUBLE_MATRIX,
    table_second_moment=_DOUBLE_MATRIX,
    counters=_empty(np.int64),
)

# The arguments of each loop, in the order of its parameters.
LOOKUP_LOOPS: dict[Any, tuple[Any, ...]] = {
    run_steps: (
        _ARCHITECTURE, _PARAMS, _PARAMS, _VECTOR, _STATE, _ROWS, _MATRIX, _VECTOR, _INDICES, _ROWS,
        _MATRIX, 0, 0, 0,
    ),
    predict: (_ARCHITECTURE, _PARAMS, _ROWS, _INDICES, _ROWS),
}  # fmt: skip
TREE_LOOPS: dict[Any, tuple[Any, ...]] = {
    grow: (
        _empty(np.uint8, 2), _INDICES, 0, _DOUBLES, Objective(0, 0.0, _MATRIX, _VECTOR), 0,
        _MATRIX, _empty(np.intp, 2), _empty(np.uint32, 2), _INDICES, 0.0, 0.0,
        Grown(_empty(np.intp, 2), _empty(np.uint8, 2), _empty(f32, 3), _empty(f32, 4)),
    ),
}  # fmt: skip
STUDENT_LOOPS: dict[Any, tuple[Any, ...]] = {
    descend: (
        _ARCHITECTURE, CurveIndex(_INDICES, _INDICES), _PARAMS, _PARAMS, _VECTOR, _STATE, _MATRIX,
        _MATRIX, _VECTOR, _empty(np.intp, 2), _INDICES, _MATRIX, 0, 0,
    ),
}  # fmt: skip


# Small loops that most fits need. They fill the time until the second process is done.
_SCORING_LOOPS = [
    (apply_profile, (_MATRIX, _VECTOR, _VECTOR, 0, False)),
    (apply_profile, (_DOUBLE_MATRIX, _DOUBLES, _DOUBLES, 0, False)),
    (add_vectors, (_DOUBLE_MATRIX, _DOUBLES, _INDICES, *[_DOUBLE_MATRIX] * 4)),
]


def compile_ahead(has_budget: bool, memory: float) -> None:
    """Compile the loops of a table's fit, unless they are cached or there is no room for two."""
    from corelet.core.jit import awaits_compiling

    has_room = n_threads() > 1 and memory > 4 * _PROCESS_BYTES
    is_python = not getattr(sys, "frozen", False)  # A bundled program would start itself again.
    loop, arguments = next(iter(LOOKUP_LOOPS.items()))
    if not (has_room and is_python and awaits_compiling(loop.dispatcher, arguments)):
        return
    # If that process fails, this one compiles each loop when it is called, as it does on one core.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as second_process:
        try:
            needed = TREE_LOOPS | (STUDENT_LOOPS if has_budget else {})
            _compile([*needed.items(), *_SCORING_LOOPS])
            show_stage("Compiling the lookup model's loops")
            second_process.wait()
        finally:
            second_process.kill()


def _compile(loops: Iterable[tuple[Any, tuple[Any, ...]]]) -> None:
    from corelet.core.jit import compile_for

    for loop, arguments in loops:
        compile_for(loop.dispatcher, arguments)


if __name__ == "__main__":
    _compile(LOOKUP_LOOPS.items())
