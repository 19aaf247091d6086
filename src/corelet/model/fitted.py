"""The fitted model: the one path from rows to scores, and from scores to answers."""

from collections.abc import Callable
from dataclasses import dataclass

from corelet._types import Array, Matrix
from corelet.model.basis import PlainBasis
from corelet.model.expansion import Expansion
from corelet.model.outputs import Classes


@dataclass(frozen=True)
class Model:
    """Rows go through the ``map``, if any, and the ``machine``; the ``output`` reads the scores."""

    machine: Expansion
    output: Classes
    map: Callable[[Matrix], Matrix] | None = None

    def scores(self, X: Matrix, basis: type[PlainBasis] = PlainBasis) -> Array:
        """Shape (rows, heads)."""
        if self.map is not None:
            X = self.map(X)
        scores = self.machine.scores(X, basis)
        # Near ties are redone, so that no answer depends on a row's batch or on the runtime.
        if self.machine.precision != "float64" and len(close := self.output.near_ties(scores)):
            scores[close] = self.machine.scores(X[close], basis, precise=True)
        return scores
