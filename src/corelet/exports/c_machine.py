"""A machine as C functions, each of which takes features and fills in scores."""

from string import Template
from typing import Any

import numpy as np

from corelet._types import Array
from corelet.exports.points import dense_points
from corelet.model import Cells, Expansion, Kernel, Machine, Mapped, Pairs, Sum
from corelet.model.kernel import profile
from corelet.model.maps import CurvedMap, Patches

# Points are laid out in blocks of this many, so that a compiler can take a block at once.
_LANES = 8

_TERMS = Template("""static void $name(const real *x, const stored *points, const stored *coef,
                    long n_blocks, int n_heads, double *out) {
    for (; n_blocks > 0; n_blocks--) {
        real k[$lanes] = {0};
        for (long j = 0; j < $width; j++, points += $lanes)
            for (int p = 0; p < $lanes; p++) {
                $add
            }
        for (int p = 0; p < $lanes; p++) {
            const real v0 = (real)$scale * k[p];
            $steps
        }
        for (int h = 0; h < n_heads; h++, coef += $lanes) {
            real terms[$lanes], sum = 0;
            for (int p = 0; p < $lanes; p++) terms[p] = k[p] * load(coef[p]);
            for (int p = 0; p < $lanes; p++) sum += terms[p];
            out[h] += sum;
        }
    }
}""")

_CELLS = Template("""long cell = 0;
    double least = INFINITY, own[$n_heads] = {0};
    for (long c = 0; c < $n_cells; c++) {
        double distance = 0;
        for (long j = 0; j < $width; j++) {
            const double gap = x[j] - $centres[c * $width + j];
            distance += gap * gap;
        }
        if (distance < least) least = distance, cell = c;
    }
    const unsigned char *active = $active + cell * $n_heads;
    int n_active = 0;
    for (int h = 0; h < $n_heads; h++) n_active += active[h];
    $terms(x, $points + $point_starts[cell], $coef + $coef_starts[cell],
        $n_blocks[cell], n_active, own);
    for (int h = 0, next = 0; h < $n_heads; h++)
        out[h] = $levels[cell * $n_heads + h] + (active[h] ? own[next++] : 0);""")

_PAIRS = Template("""double contests[$n_pairs];
    $contests(x, contests);
    for (int h = 0; h < $n_heads; h++) {
        out[h] = INFINITY;
        for (long r = h * $n_rivals; r < (h + 1) * $n_rivals; r++)
            out[h] = fmin(out[h], $signs[r] * contests[$pairs[r]]);
    }""")

_CURVES = Template("""for (long c = 0, first = 0; c < $n_curves; first = $ends[c++]) {
        const real at = x[$columns[c]];
        long low = first, high = $ends[c] - 1;
        while (high - low > 1) {
            const long middle = (low + high) / 2;
            if (at < $knots[middle]) high = middle; else low = middle;
        }
        real share = (at - $knots[low]) / ($knots[high] - $knots[low]);
        share = share > 1 ? 1 : share > 0 ? share : 0;
        const real value = (1 - share) * load($values[low]) + share * load($values[high]);
        for (int r = 0; r < $rank; r++) z[r] += value * load($linear[c * $rank + r]);
    }""")

_PRODUCT = Template("""for (long j = 0; j < $n_inputs; j++)
        if (x[$inputs[j]] != 0)
            for (int r = 0; r < $rank; r++)
                z[$start + r] += x[$inputs[j]] * load($linear[j * $rank + r]);""")


def _operation(form: str) -> Any:
    return lambda value, *others: value.then(form.format(value, *map(_operand, others)))


def _operand(value: Any) -> str:
    return str(value) if isinstance(value, _Variable) else f"(real){float(value)!r}"


class _Variable:
    """A number in C, with the arithmetic that the kernels' own formulas use."""

    def __init__(self, steps: list[str]) -> None:
        self.steps, self.name = steps, f"v{len(steps)}"

    def __str__(self) -> str:
        return self.name

    def then(self, expression: str) -> "_Variable":
        self.steps.append(f"const real v{len(self.steps) + 1} = {expression};")
        return _Variable(self.steps)

    __add__ = __radd__ = _operation("{} + {}")
    __mul__ = __rmul__ = _operation("{} * {}")
    __neg__, __pow__ = _operation("-{}"), _operation("MATH(pow)({}, {})")
    exp, sqrt = _operation("MATH(exp)({})"), _operation("MATH(sqrt)({})")

    def clamp(self, min: float) -> "_Variable":
        return self  # Distances are sums of squares here, so none is negative.


def _in_blocks(rows: Array) -> Array:
    padded = np.pad(rows, ((0, -len(rows) % _LANES), (0, 0)))
    blocks = padded.reshape(len(padded) // _LANES, _LANES, rows.shape[1])
    return np.asarray(blocks.transpose(0, 2, 1).ravel())


def number_literal(value: float) -> str:
    """The number as C writes it."""
    return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")


class Program:
    """Collects the arrays and functions of a machine. The type "stored" is settled at the end."""

    def __init__(self) -> None:
        self._arrays: list[tuple[str, Array]] = []
        self.functions: list[str] = []

    def array(self, kind: str, values: Any) -> str:
        """The name of a new constant array."""
        flat = np.ravel(values)
        self._arrays.append((kind, flat if len(flat) else np.zeros(1, flat.dtype)))
        return f"table{len(self._arrays) - 1}"

    def indices(self, values: Any) -> str:
        """An array of whole numbers, of the narrowest type."""
        kind = "short" if np.max(values, initial=0) < 2**15 else "long"
        return self.array(kind, np.asarray(values, np.int64))

    def storage(self) -> str:
        """The narrowest floating type that loses nothing of the stored numbers."""
        stored = np.concatenate([values for kind, values in self._arrays if kind == "stored"])
        with np.errstate(over="ignore"):
            exact = (
                kind for kind in ("float16", "float32") if (stored.astype(kind) == stored).all()
            )
            return next(exact, "float64")

    def declarations(self) -> list[str]:
        """Each array's definition."""
        declared, storage = [], self.storage()
        for at, (kind, values) in enumerate(self._arrays):
            if kind == "stored":
                values = values.astype(storage)
                values = values.view(np.uint16) if storage == "float16" else values
            texts = [
                str(v) if values.dtype.kind in "iu" else number_literal(v) for v in values.tolist()
            ]
            lines = (",".join(texts[start : start + 12]) for start in range(0, len(texts), 12))
            declared.append(f"static const {kind} table{at}[] = {{\n" + ",\n".join(lines) + "};")
        return declared

    def scorer(self, machine: Machine) -> str:
        """The name of a new function that computes the machine's scores."""
        bodies: dict[type, Any] = {Expansion: self._expansion, Cells: self._cells}
        bodies |= {Pairs: self._pairs, Mapped: self._mapped, Sum: self._sum}
        body, name = bodies[type(machine)](machine), f"scores{len(self.functions)}"
        self.functions.append(f"static void {name}(const real *x, double *out) {{\n    {body}\n}}")
        return name

    def _terms(self, kernel: Kernel, width: int) -> str:
        """The name of a new function that adds up the weighted kernels of some points."""
        name, t = f"terms{len(self.functions)}", _Variable([])
        add = "k[p] += x[j] * load(points[p]);"
        if kernel.isotropic:
            add = "const real gap = x[j] - load(points[p]); k[p] += gap * gap;"
        value = profile(t, kernel.order, False) if kernel.isotropic else kernel.polynomial(t)
        steps = "\n            ".join([*t.steps, f"k[p] = {value};"])
        self.functions.append(
            _TERMS.substitute(
                name=name,
                lanes=_LANES,
                width=width,
                add=add,
                scale=float(kernel.scale),
                steps=steps,
            )
        )
        return name

    def _start_at(self, levels: Array) -> str:
        return (
            f"for (int h = 0; h < {len(levels)}; h++) out[h] = {self.array('double', levels)}[h];"
        )

    def _expansion(self, machine: Expansion) -> str:
        points = dense_points(machine.points)
        terms, n_blocks = self._terms(machine.kernel, points.shape[1]), -(-len(points) // _LANES)
        arrays = (self.array("stored", _in_blocks(a)) for a in (points, machine.coef[:, :-1].T))
        call = f"{terms}(x, {', '.join(arrays)}, {n_blocks}, {machine.n_heads}, out);"
        return f"{self._start_at(machine.coef[:, -1])}\n    {call}"

    def _cells(self, machine: Cells) -> str:
        centres, levels = dense_points(machine.centres), machine.constants.astype(float)
        levels[machine.active] = np.concatenate([part.coef[:, -1] for part in machine.parts])
        points = [_in_blocks(dense_points(part.points)) for part in machine.parts]
        coef = [_in_blocks(part.coef[:, :-1].T) for part in machine.parts]
        return _CELLS.substitute(
            n_heads=machine.n_heads,
            n_cells=len(centres),
            width=centres.shape[1],
            centres=self.array("double", centres),
            active=self.array("unsigned char", machine.active.astype(int)),
            terms=self._terms(machine.kernel, centres.shape[1]),
            points=self.array("stored", np.concatenate(points)),
            coef=self.array("stored", np.concatenate(coef)),
            point_starts=self.indices(np.cumsum([0, *map(len, points)])),
            coef_starts=self.indices(np.cumsum([0, *map(len, coef)])),
            n_blocks=self.indices([len(own) // (_LANES * centres.shape[1]) for own in points]),
            levels=self.array("double", levels),
        )

    def _pairs(self, machine: Pairs) -> str:
        pairs, signs = machine.rivals()
        return _PAIRS.substitute(
            n_pairs=machine.contests.n_heads,
            contests=self.scorer(machine.contests),
            n_heads=machine.n_heads,
            n_rivals=pairs.shape[1],
            signs=self.indices(signs),
            pairs=self.indices(pairs),
        )

    def _product(self, inputs: Array, linear: Array, start: int) -> str:
        return _PRODUCT.substitute(
            n_inputs=len(inputs),
            inputs=self.indices(inputs),
            rank=linear.shape[1],
            start=start,
            linear=self.array("stored", linear),
        )

    def _mapped(self, machine: Mapped) -> str:
        mapping = machine.map
        if isinstance(mapping, Patches):
            raise ValueError("C export cannot hold pictures' patch features. Use ONNX or Python.")
        rank = mapping.linear.shape[1]
        if isinstance(mapping, CurvedMap):
            plain, bent = np.split(mapping.linear, [len(mapping.plain)])
            curves = _CURVES.substitute(
                n_curves=len(mapping.columns),
                ends=self.indices(mapping.ends),
                columns=self.indices(mapping.columns),
                knots=self.array("real", mapping.knots),
                values=self.array("stored", mapping.values),
                rank=rank,
                linear=self.array("stored", bent),
            )
            lines = [f"real z[{rank}] = {{0}};", self._product(mapping.plain, plain, 0), curves]
        else:
            kept = (f"x[{column}]" for column in mapping.kept)
            first = ", ".join([*kept, *map(number_literal, mapping.bias)])
            product = self._product(mapping.used, mapping.linear, len(mapping.kept))
            lines = [f"real z[] = {{{first}}};", product]
        return "\n    ".join([*lines, f"{self.scorer(machine.machine)}(z, out);"])

    def _sum(self, machine: Sum) -> str:
        lines = [f"double part[{machine.n_heads}];", self._start_at(machine.offset)]
        for inner, weight in zip(machine.machines, machine.weights, strict=True):
            add = f"out[h] += {number_literal(weight)} * part[h];"
            lines += [
                f"{self.scorer(inner)}(x, part);",
                f"for (int h = 0; h < {machine.n_heads}; h++) {add}",
            ]
        return "\n    ".join(lines)
