"""Learn a map together with a few core points and their coefficients, by minibatch descent.

The map is a rising curve and a scale for each column, optionally a free curve too, and then a
matrix. A core point is a mapped row plus a free offset, so it follows the map as that moves.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from corelet._types import Array, Progress
from corelet.cover.kmeans import lloyd, share_out
from corelet.kernels import Basis, Kernel, nearest_point
from corelet.maps import passes
from corelet.maps.curves import Curves, join_curves, place_knots, standard_map
from corelet.model import Expansion, Mapped
from corelet.model.maps import CurvedMap
from corelet.problem.tasks import Supervised
from corelet.rows import Block
from corelet.solvers.adam import Adam

# Held-out rows are scored this many times in a run, which ends after so many without a gain.
_CHECKS, _PATIENCE = 20, 5
_AVERAGING = 0.98
_ROUGHNESS = 1e-3


@dataclass(frozen=True)
class Recipe:
    """The size of what is learned, and for how long."""

    n_points: int
    rank: int
    n_steps: int
    n_knots: int = 24
    n_free_knots: int = 0
    batch: int = 256
    rate: float = 1.0
    # The first gamma times the rows' variance. From a much wider kernel, descent finds no detail.
    narrowness: float = 1.5
    # Noise on the inputs of wide rows, as a share of their spread, which keeps the matrix smooth.
    noise: float = 0.0


class Parameters(NamedTuple):
    """What descent moves. Steps and scales are logarithms, so they stay positive."""

    steps: Array
    free: Array
    scales: Array
    linear: Array
    offsets: Array
    coef: Array
    bias: Array


class Learner:
    """The loss of some rows as a function of the ``Parameters``, and its gradient."""

    def __init__(
        self, rows: Block, task: Supervised, recipe: Recipe, seed: int, dtype: type = np.float32
    ) -> None:
        self._task, self._rng = task, np.random.default_rng(seed)
        X, self._y = rows.X.astype(dtype, copy=False), rows.y
        self._first = first = standard_map(X, recipe.n_knots)
        rising = first.curves()
        knots = [
            place_knots(X[:: -(-len(X) // 20_000), column], recipe.n_free_knots)
            for column, _, _ in rising
            if recipe.n_free_knots
        ]
        free = [
            (curve[0], own, np.zeros(len(own)))
            for curve, own in zip(rising, knots, strict=False)
            if len(own) > 2
        ]
        self._curves: Curves = join_curves(rising + free)
        self._n_rising = len(first.knots)
        self._increments = np.maximum(np.diff(first.values, prepend=0), 0)
        lengths = np.diff(first.ends, prepend=0)
        self._increments[first.ends - lengths] = 0
        self._middles = np.repeat(first.ends - (lengths + 1) // 2, lengths)  # Where each is pinned.
        self._plain = np.take(X, first.plain, axis=1) - first.centre[first.plain].astype(dtype)
        self._left, self._share = self._curves.locate(X)
        self.start = self._first_parameters(rows, recipe, len(free), dtype)
        self._evenly: Array = np.full(len(self._anchors), 1 / len(self._anchors), dtype)
        self._noise = None
        if recipe.noise:  # Drawn once, since drawing would take longer than the step.
            noise = self._rng.standard_normal(
                (8 * recipe.batch, len(self.start.scales)), np.float32
            )
            self._noise = recipe.noise * noise / np.exp(self.start.scales)

    def _first_parameters(
        self, rows: Block, recipe: Recipe, n_free: int, dtype: type
    ) -> Parameters:
        scales = np.r_[self._first.linear.diagonal(), np.ones(n_free)]
        n_inputs = len(scales) - n_free
        if not recipe.n_knots and recipe.noise:  # Pixels and the like keep their common scale.
            scales[:] = 1 / np.sqrt(self._plain[:5000].var(axis=0).mean())
        n_knots = self._n_rising, len(self._curves.knots) - self._n_rising
        start = Parameters._make([*map(np.zeros, n_knots), np.log(scales), *np.zeros((4, 0))])
        drawn = self._rng.permutation(len(rows))[: max(4000, 8 * recipe.n_points)]
        inputs = self._inputs(self._values(start)[0].astype(dtype), drawn)[:, :n_inputs]
        inputs = inputs * scales[:n_inputs]
        linear = np.eye(n_inputs)
        if n_inputs > recipe.rank:
            centred = inputs - inputs.mean(axis=0)
            linear = np.linalg.eigh(centred.T @ centred)[1][:, -recipe.rank :]
        mapped = inputs @ linear
        self.kernel = Kernel("matern", recipe.narrowness / (float(mapped.var(axis=0).sum()) or 1.0))
        self._anchors = drawn[_spread_rows(mapped, rows.stratum[drawn], recipe.n_points)]
        if n_free:  # The free curves start as one sum, in a direction of its own.
            linear = np.pad(linear, ((0, n_free), (0, 1)))
            linear[n_inputs:, -1] = 1
            linear[n_inputs:] += 0.1 * self._rng.normal(size=(n_free, linear.shape[1]))
        n_points, n_heads = len(self._anchors), self._task.n_heads
        rest = np.zeros((n_points, linear.shape[1])), np.zeros((n_points, n_heads))
        bias = self._task.best_constant(rows.y, rows.weight)
        return Parameters(*(part.astype(dtype) for part in (*start[:3], linear, *rest, bias)))

    def _values(self, at: Parameters) -> tuple[Array, Array]:
        """Every curve's values, and the rising curves' increments."""
        increments = self._increments * np.exp(at.steps)
        climbed = increments.cumsum()
        rising = climbed - climbed[self._middles]
        return np.concatenate([rising, at.free], dtype=at.free.dtype), increments

    def _inputs(self, values: Array, rows: Array) -> Array:
        return passes.gather(self._plain, self._left, self._share, values, rows)

    def gradient(self, at: Parameters, batch: Array) -> tuple[float, Parameters]:
        """The batch's mean loss, and its gradient."""
        rows, n = np.concatenate([batch, self._anchors]), len(batch)
        values, increments = self._values(at)
        scales = np.exp(at.scales)
        inputs, linear = self._inputs(values, rows), scales[:, None] * at.linear
        if self._noise is not None:
            start = self._rng.integers(len(self._noise) - n)
            inputs[:n] += self._noise[start : start + n]
        mapped = inputs @ linear
        X, points = mapped[:n], mapped[n:] + at.offsets
        kernel = X @ points.T
        slopes = passes.kernel_and_slopes(kernel, X, points, self.kernel.gamma)
        # Centred coefficients leave the scores' level to the bias, which makes descent far quicker.
        coef = at.coef - self._evenly @ at.coef
        loss, in_scores = self._task.likelihood(kernel @ coef + at.bias, self._y[batch])
        in_scores = (in_scores / n).astype(X.dtype)
        in_coef = kernel.T @ in_scores
        by_row, by_point = passes.weigh(slopes, np.dot(2 * self.kernel.gamma * in_scores, coef.T))
        in_points = by_point[:, None] * points - slopes.T @ X
        in_mapped = np.concatenate([by_row[:, None] * X - slopes @ points, in_points])
        in_linear = (inputs.T @ in_mapped) * scales[:, None]
        # Pinning a curve moves rows and points alike, so it has no gradient.
        in_curves = in_mapped @ linear[self._plain.shape[1] :].T
        in_values = passes.scatter(in_curves, self._left, self._share, rows, len(values))
        # A step lifts all the knots after it; a whole curve's gradient sums to zero.
        in_steps = increments * np.cumsum(in_values[: self._n_rising][::-1], dtype=float)[::-1]
        in_scales = np.einsum("ij,ij->i", in_linear, at.linear)
        in_rest = in_points, in_coef - self._evenly @ in_coef, in_scores.sum(axis=0)
        return float(loss.mean()), Parameters(
            in_steps, in_values[self._n_rising :], in_scales, in_linear, *in_rest
        )

    def machine(self, at: Parameters) -> Mapped:
        """The map and the points that these parameters describe."""
        first, linear = self._first, np.exp(at.scales)[:, None] * at.linear
        curves = self._curves._replace(values=self._values(at)[0])
        mapping = CurvedMap(first.width, first.plain, *curves, linear, first.centre)
        shift = first.centre[first.plain] @ linear[: len(first.plain)].astype(float)
        points = self._inputs(curves.values, self._anchors) @ linear + at.offsets + shift
        coef = np.vstack([at.coef - at.coef.mean(axis=0), at.bias]).T.astype(float)
        return Mapped(mapping, Expansion(self.kernel, points, coef, "float64"))


def _spread_rows(X: Array, strata: Array, count: int) -> Array:
    """About ``count`` rows that cover each stratum, the rare ones more than their share."""
    sizes = np.bincount(strata)
    chosen = []
    for stratum, budget in enumerate(
        share_out(count, np.sqrt(sizes), sizes, least=int(count >= len(sizes)))
    ):
        if budget:
            own = np.flatnonzero(strata == stratum)
            centres = lloyd(X[own], np.ones(len(own)), X[own[:budget]], 2)
            chosen.append(own[nearest_point(centres, X[own])[0]])
    return np.unique(np.concatenate(chosen))


def learn_geometry(
    rows: Block, held: Block, task: Supervised, recipe: Recipe, seed: int, progress: Progress
) -> Mapped:
    """The machine of the averaged parameters at which the ``held`` rows' loss was least."""
    learner = Learner(rows, task, recipe, seed)
    now, n_steps = learner.start, recipe.n_steps
    rates = _step_lengths(now.linear.shape[1], task.n_heads)
    optimisers = [
        Adam(part if part.ndim == 2 else part.reshape(-1, 1), recipe.rate * rate, n_steps)
        for part, rate in zip(now, rates, strict=True)
    ]
    averaged = Parameters(*(part.copy() for part in now))
    rng = np.random.default_rng(seed + 1)
    # Rows are drawn by weight, so each counts the same in its batch.
    batches = rng.choice(len(rows), (n_steps, recipe.batch), p=rows.weight / rows.weight.sum())
    best, least, n_stale = learner.machine(now), np.inf, 0
    for step, batch in enumerate(batches, 1):
        gradient = learner.gradient(now, batch)[1]
        gradient = gradient._replace(free=gradient.free + _ROUGHNESS * now.free)
        for optimiser, slope in zip(optimisers, gradient, strict=True):
            optimiser.step(slope)
        if step % 4 == 0:
            share = max(1 - _AVERAGING**4, 8 / (step + 4))
            for mean, part in zip(averaged, now, strict=True):
                mean += share * (part - mean)
        if step % max(n_steps // _CHECKS, 20) == 0 or step == n_steps:
            machine = learner.machine(averaged)
            loss = float(held.weight @ task.likelihood(machine.scores(held.X, Basis), held.y)[0])
            best, least, n_stale = (
                (machine, loss, 0) if loss < least else (best, least, n_stale + 1)
            )
            progress("Learning the map", step, n_steps)
            if n_stale >= _PATIENCE:
                break
    return best


def _step_lengths(rank: int, n_heads: int) -> list[float]:
    """How far each row of each kind of parameter moves in a step."""
    lengths = {"steps": 0.03, "free": 0.02, "scales": 0.02, "bias": 0.03}
    lengths |= {"linear": 0.003 * rank**0.5, "offsets": 0.018 * rank**0.5}
    lengths["coef"] = 0.1 * n_heads**0.6
    return [lengths[name] for name in Parameters._fields]
