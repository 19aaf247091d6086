"""Distance and decay: weighted kernels of points, all of them or those of the nearest cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.exports.c_code import Code, Variable
from corelet.exports.graph import Value
from corelet.model.basis import PlainBasis, squared_norms
from corelet.model.kernel import Kernel, profile

# In C, points lie in blocks of this many, so that a compiler can take a block at once.
_LANES = 8


@dataclass(frozen=True)
class KernelSum:
    """``coef @ [k(points, x), 1]``."""

    kernel: Kernel
    points: Array
    coef: Array

    @property
    def width(self) -> int:
        return len(self.coef)

    def numpy(self, x: Array) -> Array:
        basis = PlainBasis(self.kernel, self.points, float)
        return np.asarray(basis.combine(x, self.coef[:, :-1]) + self.coef[:, -1])

    def c(self, code: Code) -> str:
        t, kernel, n_points = Variable([]), self.kernel, len(self.points)
        value = profile(t, kernel.order, False) if kernel.isotropic else kernel.polynomial(t)
        add = "k[p] += x[j] * LOAD(points, p);"
        if kernel.isotropic:
            add = "const real gap = x[j] - LOAD(points, p); k[p] += gap * gap;"
        steps = "\n        ".join([*t.steps_for(value), f"k[p] = {value};"])
        terms = code.function(
            "const real *x, const stored *points, const stored *coef, long n_blocks, int n_heads, "
            "real *out",
            f"""for (; n_blocks > 0; n_blocks--) {{
    real k[{_LANES}] = {{0}};
    for (long j = 0; j < {self.points.shape[1]}; j++, points += {_LANES})
        for (int p = 0; p < {_LANES}; p++) {{ {add} }}
    for (int p = 0; p < {_LANES}; p++) {{
        const real v0 = (real){float(kernel.scale)!r} * k[p];
        {steps}
    }}
    for (int h = 0; h < n_heads; h++, coef += {_LANES})
        for (int p = 0; p < {_LANES}; p++) out[h] += k[p] * LOAD(coef, p);
}}""",
        )
        tables = ", ".join(code.stored(_in_blocks(a)) for a in (self.points, self.coef[:, :-1].T))
        return f"""{terms}(x, {tables}, {-(-n_points // _LANES)}, {self.width}, out);
for (int h = 0; h < {self.width}; h++) out[h] += {code.each(self.coef[:, -1], "h")};"""

    def onnx(self, x: Value) -> Any:
        kernel, points, coef = self.kernel, self.points.astype(float), self.coef.astype(float)
        if kernel.isotropic:
            values = profile(_squared_distances(x, points) * kernel.gamma, kernel.order, False)
        else:
            values = kernel.polynomial(x @ (kernel.scale * points.T))
        return values @ coef[:, :-1].T + coef[:, -1]


@dataclass(frozen=True)
class ChooseCell:
    """The nearest centre's ``constants``, with the result of its part for the ``active`` heads."""

    centres: Array
    parts: tuple[KernelSum, ...]
    active: Array
    constants: Array

    @property
    def width(self) -> int:
        return int(self.active.shape[1])

    def numpy(self, x: Array) -> Array:
        cells = PlainBasis(Kernel(), self.centres, float).nearest(x)[0]
        out: Array = self.constants[cells].astype(float)
        for cell in np.unique(cells):
            out[np.ix_(cells == cell, self.active[cell])] = self.parts[cell].numpy(x[cells == cell])
        return out

    def c(self, code: Code) -> str:
        (n_cells, size), heads = self.centres.shape, f"cell * {self.width} + h"
        signature = "const real *x, real *out"
        parts = "".join(
            f"case {cell}: {code.function(signature, part.c(code))}(x, own); break;\n"
            for cell, part in enumerate(self.parts)
            if part.width
        )
        return f"""long cell = 0;
real least = 0, own[{self.width}] = {{0}};
for (long c = 0; c < {n_cells}; c++) {{
    real distance = 0;
    for (long j = 0; j < {size}; j++) {{
        const real gap = x[j] - AT({code.table(self.centres)}, c * {size} + j);
        distance += gap * gap;
    }}
    if (!c || distance < least) least = distance, cell = c;
}}
switch (cell) {{
{parts}}}
for (int h = 0, next = 0; h < {self.width}; h++)
    out[h] = {code.each(self.active, heads)} ? own[next++] : {code.each(self.constants, heads)};"""

    def onnx(self, x: Value) -> Any:
        """Each cell scores its own rows, and those scores are then put back in order."""
        apply, places, found, constants = x.graph.apply, [], [], self.constants.astype(float)
        distances = _squared_distances(x, self.centres.astype(float))
        cells = apply("ArgMin", distances, axis=1, keepdims=0)
        for cell, (part, active) in enumerate(zip(self.parts, self.active, strict=True)):
            if part.width:
                rows = apply("NonZero", apply("Equal", cells, np.array(cell, np.int64)))
                own = part.onnx(apply("Gather", x, rows.reshape(-1)))
                places.append(rows.reshape(-1, 1))
                found.append(own @ np.eye(len(active))[active] + constants[cell] * ~active)
        out = apply("Gather", constants, cells)
        joined = (apply("Concat", *each, axis=0) for each in (places, found))
        return apply("ScatterND", out, *joined) if found else out


def _squared_distances(x: Value, points: Array) -> Any:
    origin = points.mean(axis=0)
    x, points = x - origin, points - origin
    lengths = x.graph.apply("ReduceSum", x * x, np.array([1], np.int64))
    return lengths + x @ (-2 * points.T) + squared_norms(points)


def _in_blocks(rows: Array) -> Array:
    padded = np.pad(rows, ((0, -len(rows) % _LANES), (0, 0)))
    return padded.reshape(len(padded) // _LANES, _LANES, rows.shape[1]).transpose(0, 2, 1)
