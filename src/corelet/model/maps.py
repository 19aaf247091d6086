"""Maps that rows pass through before a kernel sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from corelet._types import Array, Matrix
from corelet.model.basis import dense, is_sparse
from corelet.model.tables import Tables


@dataclass(frozen=True)
class CurvedMap:
    """``[X[:, plain], curves] @ linear``. Curve ``c`` reads column ``columns[c]``.

    A curve joins the points ``(knots, values)`` up to its ``ends[c]`` by straight lines, and is
    flat outside them. A column's first curve rises, so the map can be undone.
    """

    width: int
    plain: Array
    columns: Array
    ends: Array
    knots: Array
    values: Array
    linear: Array
    # A typical row, which stands in for what the map does not keep.
    centre: Array

    def curves(self) -> list[tuple[int, Array, Array]]:
        """Each curve's column, knots and values."""
        parts = (np.split(flat, self.ends[:-1]) for flat in (self.knots, self.values))
        return list(zip(self.columns.tolist(), *parts, strict=False))

    def transform(self, X: Matrix) -> Array:
        """The mapped rows, in float64."""
        mapped = np.asarray(X[:, self.plain] @ self.linear[: len(self.plain)].astype(float))
        if len(self.columns):
            read = dense(X[:, self.columns]).T
            bent = [
                np.interp(x, knots, values)
                for x, (_, knots, values) in zip(read, self.curves(), strict=True)
            ]
            mapped += np.array(bent).T @ self.linear[len(self.plain) :]
        return mapped

    def undo(self, mapped: Array) -> Array:
        """Rows near the centre that map to about these."""
        rows = np.tile(self.centre.astype(float), (len(mapped), 1))
        _, firsts = np.unique(self.columns, return_index=True)
        used = np.r_[np.arange(len(self.plain)), len(self.plain) + firsts]
        linear = self.linear[used].astype(float)
        # The ridge keeps a column that the map nearly ignores at its centre.
        gram = linear.T @ linear
        gram += 1e-4 * np.trace(gram) / len(gram) * np.eye(len(gram)) + 1e-300
        moves = np.linalg.solve(gram, (mapped - self.transform(rows[:1])).T).T @ linear.T
        rows[:, self.plain] += moves[:, : len(self.plain)]
        curves = self.curves()
        for move, (column, knots, values) in zip(
            moves.T[len(self.plain) :], (curves[c] for c in firsts), strict=True
        ):
            rows[:, column] = np.interp(
                np.interp(self.centre[column], knots, values) + move, values, knots
            )
        return rows


@dataclass(frozen=True)
class Projection:
    """``[X[:, kept], X[:, used] @ linear + bias]``: wide rows, with a few columns kept whole."""

    width: int
    kept: Array
    used: Array
    linear: Array
    bias: Array

    def transform(self, X: Matrix) -> Array:
        """The mapped rows, in float64."""
        rows = X[:, self.used].astype(float)
        if is_sparse(rows):  # Only the weights that these rows need are widened.
            needed = np.unique(rows.indices)
            projected = rows[:, needed] @ self.linear[needed].astype(float)
        else:
            projected = rows @ self.linear
        return np.hstack([dense(X[:, self.kept]), projected + self.bias])

    def undo(self, mapped: Array) -> Matrix:
        """Sparse rows with the kept columns alone."""
        from scipy import sparse  # Only sparse rows get this map.

        places = (np.ones(len(self.kept)), (np.arange(len(self.kept)), self.kept))
        return sparse.csr_matrix(mapped[:, : len(self.kept)]) @ sparse.csr_matrix(
            places, (len(self.kept), self.width)
        )


@dataclass(frozen=True)
class Patches:
    """Pictures of ``shape`` (height, width, colours) as their likeness to small patches.

    Each patch's responses are rectified, averaged over a ``grid`` of regions and rooted; then the
    result is centred and projected on ``axes``.
    """

    shape: Array
    side: int
    grid: int
    filters: Array
    bias: Array
    mean: Array
    axes: Array

    @property
    def width(self) -> int:
        """The values in a picture."""
        return int(np.prod(self.shape))

    def regions(self) -> tuple[int, int]:
        """The height and width of a region, in positions of a patch."""
        return (self.shape[0] - self.side + 1) // self.grid, (
            self.shape[1] - self.side + 1
        ) // self.grid

    def pooled(self, X: Matrix) -> Array:
        """The rooted means, shape (pictures, regions * patches)."""
        (tall, wide), grid = self.regions(), self.grid
        pooled = np.empty((X.shape[0], grid * grid * len(self.bias)), np.float32)
        step = max(2**18 // (tall * wide * pooled.shape[1]), 1)  # Responses stay in the cache.
        for start in range(0, X.shape[0], step):
            pictures = dense(X[start : start + step]).astype(np.float32).reshape(-1, *self.shape)
            windows = sliding_window_view(pictures, (self.side, self.side), (1, 2))[
                :, : grid * tall, : grid * wide
            ]
            # With the place inside a region first, pooling adds whole slabs.
            windows = windows.reshape(-1, grid, tall, grid, wide, len(self.filters)).transpose(
                2, 4, 0, 1, 3, 5
            )
            responses = windows.reshape(-1, len(self.filters)) @ self.filters
            np.maximum(responses, -self.bias, out=responses)
            means = responses.reshape(tall * wide, -1, len(self.bias)).mean(axis=0) + self.bias
            pooled[start : start + step] = np.sqrt(np.maximum(means, 0)).reshape(len(pictures), -1)
        return pooled

    def transform(self, X: Matrix) -> Array:
        """The mapped rows."""
        return np.asarray((self.pooled(X) - self.mean) @ self.axes)

    def undo(self, mapped: Array) -> Array:
        """Pooling forgets where things were, so the mapped rows stand for themselves."""
        return mapped


Map = CurvedMap | Projection | Patches | Tables
