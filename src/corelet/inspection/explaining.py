"""Why a model scores a row as it does: by columns, and by core points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from corelet._types import Array, Matrix
from corelet.inputs.format import InputFormat
from corelet.kernels import Basis
from corelet.kernels.batches import score_rows
from corelet.model import (
    Cells,
    Classes,
    Compact,
    Expansion,
    Lookup,
    Machine,
    Mapped,
    Model,
    Pairs,
    Sum,
)
from corelet.model.basis import PlainBasis
from corelet.model.maps import CurvedMap
from corelet.model.parts import count_points, in_floats
from corelet.model.tables import Tables
from corelet.rows import dense, stack
from corelet.tables.encoding import TableEncoding

# Orders in which the columns are switched, each taken forwards and backwards.
_ORDERS = 8
# More columns than this are switched in runs.
_MOST_STEPS = 64
_N_POINTS, _IMPORTANCE_SCORES, _CELLS_AT_ONCE = 3, 2000, 1 << 22


@dataclass(frozen=True)
class Explanation:
    """For each row, ``baseline + contributions.sum(axis=1)`` is its ``scores``.

    The score is the prediction of the first target for numbers, that of the second class for two,
    and that of the predicted class for more. The baseline is that score of a typical row.

    Attributes
    ----------
    names : list of str
        The columns that the model uses.
    contributions : ndarray of shape (n_rows, n_columns)
        Estimates of their Shapley values.
    baseline, scores : ndarray of shape (n_rows,)
    points, point_weights : ndarray of shape (n_rows, 3)
        The positions in ``core_points_`` of the points that weigh most, and what each adds.
    point_rows : Polars data frame or ndarray
        Those points in the input's own units: three for the first row, then three for the next.
    """

    names: list[str]
    contributions: Array
    baseline: Array
    scores: Array
    points: Array
    point_weights: Array
    point_rows: Any

    def columns(self) -> dict[str, Any]:
        """As columns of a table, with the weightiest point alone."""
        columns = {"score": self.scores, "baseline": self.baseline}
        columns |= {
            f"contribution_{name}": own
            for name, own in zip(self.names, self.contributions.T, strict=True)
        }
        columns |= {"point": self.points[:, 0], "point_weight": self.point_weights[:, 0]}
        if hasattr(self.point_rows, "columns"):
            columns |= {
                f"point_{cells.name}_value": cells
                for cells in self.point_rows[:: self.points.shape[1]]
            }
        return columns


def _mixed(own: Matrix, other: Matrix, use_other: Array) -> Matrix:
    """The rows with some features taken from other rows."""
    if not sparse.issparse(own):
        return np.where(use_other, other, own)
    return sparse.csr_matrix(own.multiply(~use_other) + other.multiply(use_other))


def importances(model: Model, groups: Array, X: Matrix) -> Array:
    """Each group's share of how far the scores move when its features come from other rows."""
    rng, n_groups = np.random.default_rng(0), groups.max() + 1
    X = X[rng.permutation(X.shape[0])[: np.clip(_IMPORTANCE_SCORES // n_groups, 30, 300)]]
    scores, others = score_rows(model, X, None), X[np.roll(np.arange(X.shape[0]), 1)]
    # Very many groups are swapped a tenth at a time, which tells them apart only roughly.
    swaps = (
        np.eye(n_groups, dtype=bool)
        if n_groups <= 3 * _MOST_STEPS
        else rng.random((_MOST_STEPS, n_groups)) < 0.1
    )
    mixed = stack([_mixed(X, others, swap[groups]) for swap in swaps])
    moves = np.abs(score_rows(model, mixed, None).reshape(len(swaps), *scores.shape) - scores).mean(
        axis=(1, 2)
    )
    shares = moves @ swaps / np.maximum(swaps.sum(axis=0), 1)
    if len(swaps) < n_groups:
        shares = np.maximum(shares - moves.mean(), 0) * (
            np.ravel(abs(X - others).sum(axis=0)) @ _members(groups) > 0
        )
    return np.asarray(shares / shares.sum() if shares.any() else shares)


def _members(groups: Array) -> Matrix:
    return sparse.csr_matrix((np.ones(len(groups)), (np.arange(len(groups)), groups)))


def typical_row(machine: Machine, width: int) -> Array:
    """The training rows' mean where a map has kept it, or else that of the core points."""
    if isinstance(machine, Sum):
        return typical_row(machine.machines[0], width)
    if isinstance(machine, Compact):
        return machine.lookup.tables.centre
    if isinstance(machine, Lookup):
        return machine.tables.centre
    if isinstance(machine, Mapped):
        return (
            machine.map.centre if isinstance(machine.map, CurvedMap | Tables) else np.zeros(width)
        )
    return np.ravel(np.asarray(machine.points.mean(axis=0)))


def explain_features(model: Model, expected: InputFormat, X: Matrix) -> Explanation:
    """Explain rows that are already encoded."""
    groups, scores = expected.encoding.layout.columns, score_rows(model, X, None)
    heads = (
        scores.argmax(axis=1) if isinstance(model.output, Classes) else np.zeros(len(scores), int)
    )
    typical = typical_row(model.machine, X.shape[1])[None]
    typical = sparse.csr_matrix(typical) if sparse.issparse(X) else typical
    size = max(_CELLS_AT_ONCE // _MOST_STEPS // max(X.size // X.shape[0], 1), 1)
    parts = [slice(start, start + size) for start in range(0, len(scores), size)]
    contributions = np.vstack(
        [_shapley(model, groups, X[part], typical, heads[part]) for part in parts]
    )
    found = [_weightiest(model.machine, X[part], heads[part]) for part in parts]
    points, weights = (np.vstack(each) for each in zip(*found, strict=True))
    cut = model.output.cut if isinstance(model.output, Classes) else 0.0
    own = scores[np.arange(len(heads)), heads] - cut
    baseline = score_rows(model, typical, None)[0, heads] - cut
    rows = _in_own_units(model.machine.points[points.ravel()], expected)
    return Explanation(expected.encoding.names, contributions, baseline, own, points, weights, rows)


def _shapley(model: Model, groups: Array, X: Matrix, typical: Matrix, heads: Array) -> Array:
    """Walk from the typical row to each row, a column at a time, and credit each with its step."""
    rng, n_rows, n_groups = np.random.default_rng(0), X.shape[0], groups.max() + 1
    typical, n_steps = typical[np.zeros(n_rows, int)], min(n_groups, _MOST_STEPS)
    distance = dense(abs(X - typical) @ _members(groups)) + 1e-30
    contributions = np.zeros((n_rows, n_groups))
    for _ in range(_ORDERS):
        forwards = rng.permutation(n_groups) * n_steps // n_groups
        for step_of in (forwards, n_steps - 1 - forwards):
            path = stack(
                [_mixed(X, typical, step_of[groups] >= step) for step in range(n_steps + 1)]
            )
            scores = score_rows(model, path, None).reshape(n_steps + 1, n_rows, -1)[
                :, np.arange(n_rows), heads
            ]
            # Columns that are switched together share the step by how far each is from typical.
            shares = distance / (distance @ _members(step_of))[:, step_of]
            contributions += np.diff(scores, axis=0).T[:, step_of] * shares
    return contributions / (2 * _ORDERS)


def _weightiest(machine: Machine, X: Matrix, heads: Array) -> tuple[Array, Array]:
    """The points whose terms are largest in size, and those terms."""
    if isinstance(machine, Compact):
        return _weightiest(in_floats(machine), X, heads)
    if isinstance(machine, Mapped):
        return _weightiest(machine.machine, machine.map.transform(X), heads)
    if isinstance(machine, Sum):
        starts = np.cumsum([0, *map(count_points, machine.machines)])
        found = [_weightiest(inner, X, heads) for inner in machine.machines]
        points = np.hstack([start + own for start, (own, _) in zip(starts, found, strict=False)])
        return _largest(
            points,
            np.hstack([w * terms for w, (_, terms) in zip(machine.weights, found, strict=True)]),
        )
    if isinstance(machine, Lookup):
        terms = np.concatenate(
            machine.activations(X, PlainBasis)[0] * machine.coef.transpose(0, 2, 1)[:, heads],
            axis=1,
        )
        return _largest_terms(terms)
    if isinstance(machine, Cells):
        points, terms = np.zeros((X.shape[0], _N_POINTS), int), np.zeros((X.shape[0], _N_POINTS))
        cells, starts = machine.cell_of(X), np.cumsum([0, *map(count_points, machine.parts)])
        for cell in np.unique(cells):
            part, own = machine.parts[cell], cells == cell
            coef = np.zeros((machine.n_heads, part.coef.shape[1]))
            coef[machine.active[cell]] = part.coef
            points[own], terms[own] = _terms(part, X[own], coef[heads[own]])
            points[own] += starts[cell]
        return points, terms
    if isinstance(machine, Pairs):  # The pair that gives a class its score is its closest.
        pairs, signs = (each[heads] for each in machine.rivals())
        closest = (
            np.arange(len(heads)),
            (np.take_along_axis(machine.contests.scores(X, Basis), pairs, 1) * signs).argmin(
                axis=1
            ),
        )
        return _terms(
            machine.contests, X, signs[closest][:, None] * machine.contests.coef[pairs[closest]]
        )
    return _terms(machine, X, machine.coef[heads])


def _terms(machine: Expansion, X: Matrix, coef: Array) -> tuple[Array, Array]:
    terms = Basis(machine.kernel, machine.points, np.float64).values(X) * coef[:, :-1]
    return _largest_terms(terms)


def _largest_terms(terms: Array) -> tuple[Array, Array]:
    n_points = terms.shape[1]
    terms = np.pad(terms, ((0, 0), (0, max(_N_POINTS - terms.shape[1], 0))))
    return _largest(np.broadcast_to(np.arange(terms.shape[1]) % n_points, terms.shape), terms)


def _largest(points: Array, terms: Array) -> tuple[Array, Array]:
    order = np.argsort(-np.abs(terms), axis=1, kind="stable")[:, :_N_POINTS]
    return np.take_along_axis(points, order, 1), np.take_along_axis(terms, order, 1)


def _in_own_units(points: Matrix, expected: InputFormat) -> Any:
    if points.shape[1] != expected.encoding.n_features:  # Those of patches are no pictures.
        return points
    if not isinstance(expected.encoding, TableEncoding):
        return expected.encoding.decode(points)
    import polars as pl

    return pl.DataFrame(expected.encoding.decode(points))


def by_input_column(shares: Array, expected: InputFormat) -> Array:
    """The shares of the used columns, with a zero for each other column but the label."""
    if not expected.names:
        return shares
    own = dict(zip(expected.encoding.names, shares, strict=True))
    return np.array([own.get(name, 0.0) for name in expected.names if name != expected.label])
