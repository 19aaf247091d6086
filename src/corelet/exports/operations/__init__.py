"""The few operations that every model is lowered to.

Each turns vectors into a vector of its ``width``, and says how in three languages: ``numpy`` is
copied into an exported module, ``c`` is the body of a function from ``x`` to ``out``, which starts
at zero, and ``onnx`` adds nodes to a graph.
"""

from typing import Any, Protocol


class Operation(Protocol):
    """One step of a lowered model. Its methods take one argument for each input."""

    @property
    def width(self) -> int: ...
    @property
    def numpy(self) -> Any: ...
    @property
    def c(self) -> Any: ...
    @property
    def onnx(self) -> Any: ...
