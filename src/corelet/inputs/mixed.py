"""A frame of any columns as features, and condensed features as a frame like it again."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from corelet import policy
from corelet._types import Array, ignore, warn
from corelet.inputs.raw import infer_format
from corelet.rows import dense
from corelet.tables.columns import Category
from corelet.tables.frames import as_frame


class MixedFrame:
    """Each cell of a made-up row is the nearest one in its column, so every type is kept."""

    def __init__(self, frame: Any) -> None:
        self._frame, table = nw.from_native(frame, eager_only=True), as_frame(frame)[0]
        expected, encoding = infer_format(table, warn)
        self.features: Array = expected.features(table, warn)
        if table.width != len(self._frame.columns):
            raise ValueError("The frame has nested columns. Flatten them first.")
        self._names = dict(zip(table.columns, self._frame.columns, strict=True))
        # For each column: its features, its distinct values in order, and a row that has each.
        self._columns: dict[str, tuple[slice, Array | None, Array]] = {}
        # For a column with gaps: the feature that marks them, and a row that has one.
        self._gaps: dict[str, tuple[int, int]] = {}
        for column, span in encoding.invertible_spans():
            own = self.features[:, span]
            if isinstance(column, Category):
                self._columns[column.name] = span, None, own.argmax(axis=0)
                continue
            is_gap = np.isnan(column.read(table[column.name], encoding.dialect, ignore))
            if is_gap.sum() >= policy.LEAST_GAPS:
                self._gaps[column.name] = self.features.shape[1], int(is_gap.argmax())
                self.features = np.column_stack([self.features, is_gap])
            filled = np.flatnonzero(~is_gap)
            values, firsts = np.unique(own[filled, 0], return_index=True)
            self._columns[column.name] = span, values, filled[firsts]

    def _sources(self, X: Array, name: str) -> Array:
        """For each row, a real one whose cell in this column is the nearest."""
        span, values, rows = self._columns[name]
        if values is None:
            return np.asarray(rows[X[:, span].argmax(axis=1)])
        nearest: Array = rows[np.searchsorted((values[1:] + values[:-1]) / 2, X[:, span.start])]
        if name in self._gaps:
            mark, row = self._gaps[name]
            nearest[X[:, mark] > 0.5] = row
        return nearest

    def snap(self, X: Array) -> Array:
        """The features of the nearest rows that the frame could hold."""
        legal = np.empty_like(X)
        for name, (span, _, _) in self._columns.items():
            legal[:, span] = self.features[self._sources(X, name), span]
        for mark, _ in self._gaps.values():
            legal[:, mark] = X[:, mark] > 0.5
        return legal

    def rows(self, X: Array, positions: Array | None = None) -> Any:
        """A frame of these features. Rows with a position are real, and keep their own cells."""
        positions = np.full(len(X), -1) if positions is None else positions
        columns = []
        for name, own_name in self._names.items():
            sources = self._sources(dense(X), name) if name in self._columns else 0
            cells = self._frame.get_column(own_name)[np.where(positions < 0, sources, positions)]
            cells = nw.maybe_reset_index(cells)
            if name not in self._columns:  # What was left out, such as an ID, is not passed on.
                cells = _emptied(cells, np.ones(len(X), bool))
            columns.append(cells.to_frame())
        return nw.concat(columns, how="horizontal").to_native()


def _emptied(cells: Any, where: Array) -> Any:
    native = cells.to_native()
    if nw.dependencies.is_pandas_series(native):  # NumPy's whole numbers cannot be missing.
        native = native.convert_dtypes() if native.dtype.kind in "biu" else native
        return nw.from_native(native.mask(where), series_only=True)
    return cells.scatter(np.flatnonzero(where).tolist(), None)
