"""A compact model as C99 that computes with 32-bit integers alone."""

import math
from importlib.resources import files
from pathlib import Path
from string import Template
from textwrap import fill

import numpy as np

from corelet._types import Array
from corelet.estimators.encoded import EncodedModel
from corelet.exports.c import write_c
from corelet.exports.chip_header import ONE, Row, interface, interval_of, names_of, row_of
from corelet.model import Classes, Compact
from corelet.model.compact import TAIL, knot_offsets
from corelet.model.flash import Footprint

# The code's fixed points: what 1 is in a curve's value, in a point's place, and in the kernel.
_CURVE, _PLACE, _KERNEL = 64, 16, 2**14
# A number's answer keeps so many steps for the most that one point or curve can add to it.
_TARGET_STEPS = 3000

_TARGET = """int32_t @_predict(const int32_t *row) {
    int32_t scores[@_N_SCORES];
    @_scores(row, scores);
    return scores[0];
}"""
_CLASSES = Template("""static int highest(const int32_t *values) {
    int best = 0;
    for (int c = 1; c < @_N_CLASSES; c++)
        if (values[c] > values[best]) best = c;
    return best;
}

int @_predict(const int32_t *row) {
    int32_t scores[@_N_SCORES];
    @_scores(row, scores);
    return $choice;
}

void @_probabilities(const int32_t *row, int32_t *out) {
    uint32_t total = 0;
    $logits
    const int32_t top = out[highest(out)];
    for (int c = 0; c < @_N_CLASSES; c++) { /* exp(-x) is 2^-whole times a cubic in the fraction. */
        const uint32_t below = (uint32_t)(top - out[c]);
        const uint32_t power = below < 65536 ? below * 47274 >> 15 : 65536, f = power & 4095;
        const uint32_t cubic = 32768 - (f * (22655 - (f * (7570 - (f * 1299 >> 12)) >> 12)) >> 12);
        total += (uint32_t)(out[c] = (int32_t)(cubic >> (power >> 12)));
    }
    for (int c = 0; c < @_N_CLASSES; c++) out[c] = ratio((uint32_t)out[c], total);
}""")


def export_chip(model: EncodedModel, cost: Footprint, path: Path) -> None:
    """Write the file and its header."""
    machine = model.model_.machine
    assert isinstance(machine, Compact)
    output, row = model.model_.output, row_of(machine, model.input_format.encoding)
    (n_points, rank), n_lanes = machine.places.shape, machine.directions.shape[1]
    sums, terms = _bounds(machine)
    most = terms.max() + np.abs(machine.bias).max()
    if isinstance(output, Classes):
        decimals, unit, bias = 0, float(ONE), machine.bias - output.cut
        answers, limit = _class_functions(output, machine.n_heads), 2**28
    else:
        wanted = max(math.ceil(math.log10(_TARGET_STEPS / machine.scale)), 0)
        decimals = min(wanted, math.floor(math.log10(2**30 / max(most, 1e-300))))
        unit, bias, answers, limit = 10.0**decimals, machine.bias, _TARGET, 2**30
    to_place = machine.units[0] / _CURVE * _PLACE / machine.units[2]
    if max(sums.max(initial=0) * max(to_place, 1) / 2, most * unit * 2**30 / limit) > 2**30:
        raise ValueError("This model's sums do not fit 32 bits. Fit it with a smaller `max_flash`.")
    score = [_times("scores[h]", machine.units[3] / _KERNEL * unit), "READ(biases + h)"]
    if n_lanes > rank:
        score.append(_times("place[RANK + h]", machine.units[1] / _CURVE * unit))
    reach = max(round(-TAIL * (_PLACE / machine.units[2]) ** 2), 1)
    shift = max(reach.bit_length() - 16, 0)
    distance = " + ".join(f"SQUARED({r})" for r in range(rank))
    source = Template(files(__package__).joinpath("chip.c.in").read_text("utf-8")).substitute(
        n_tables=len(machine.sizes),
        n_numbers=len(machine.grids),
        rank=rank,
        n_lanes=n_lanes,
        n_points=n_points,
        tables=_tables(machine, row, np.rint(bias * unit)),
        place=_times("place[r]", to_place),
        distance=fill(distance, 80, subsequent_indent=" " * 12),
        reach=f"INT32_C({reach})",
        reach_shift=shift,
        reach_factor=f"UINT32_C({(2**31 << shift) // reach})",
        score="\n            + ".join(score),
        floored="score < 0 ? 0 : score" if machine.is_non_negative else "score",
        answers=answers,
    )
    labels = model.input_format.labels.levels if isinstance(output, Classes) else ()
    shared = interface(row, labels, machine.n_heads, decimals, cost)
    write_c(path, shared, [source.rstrip()], names_of(row, labels) + interval_of(output, unit))


def _bounds(machine: Compact) -> tuple[Array, Array]:
    """The most that each of a row's sums can be in size, and each score without its bias."""
    sums = np.zeros(machine.directions.shape[1])
    for table in machine.tables():
        sums += (
            _CURVE * np.abs(table.curves.astype(float)).max(axis=1) @ np.abs(1.0 * table.directions)
        )
    additive = sums[machine.places.shape[1] :].max(initial=0) * machine.units[1] / _CURVE
    return sums, np.abs(1.0 * machine.coef).sum(axis=0) * machine.units[3] + additive


def _times(value: str, factor: float) -> str:
    """An expression for the product, with 16 digits of the factor."""
    fraction, power = math.frexp(factor)
    product = f"times({value}, {min(round(fraction * 65536), 65535)}u)"
    return f"{product} * INT32_C({2**power})" if power > 0 else f"({product} >> {min(-power, 31)})"


def _class_functions(output: Classes, n_heads: int) -> str:
    if n_heads > 1:
        return _CLASSES.substitute(choice="highest(scores)", logits="@_scores(row, out);")
    logits = f"""@_scores(row, out);
    out[1] = 2 * (out[0] + {round(output.cut * ONE)}), out[0] = 0; /* The log odds. */"""
    return _CLASSES.substitute(choice="scores[0] > 0", logits=logits)


def _tables(machine: Compact, row: Row, biases: Array) -> str:
    curves = []
    for table in machine.tables():
        curves.append(own := table.curves.copy())
        if table.grid is not None and len(table.features) == 1:  # A gap stands for a usual value.
            at = (table.grid.fill - table.grid.middle) / table.grid.step
            own[:, 0] = np.rint([np.interp(at, knot_offsets(table.knots), c[1:]) for c in own])
    flat = np.concatenate([*(own.ravel() for own in curves), [0]])
    points = np.hstack([machine.places.astype(int) + 128, machine.coef.view(np.uint8)])
    tables = [
        ("For each table, the numbers first: its column,", "columns", row.columns, None),
        ("its entries,", "sizes", machine.sizes, None),
        ("and its curves.", "n_curves", machine.n_curves, None),
        ("For each number, the value that its knots count from.", "middles", row.middles, "int32"),
        ("For each category, the entry of a gap.", "gap_entries", row.gap_entries, None),
        ("For each number, its knots.", "knots", machine.knots, "int16"),
        ("For each curve, its value at each entry; and a spare one.", "curves", flat, "int8"),
        ("For each curve, what it adds to each sum.", "directions", machine.directions, "int8"),
        (
            "For each point, its place plus 128, and its signed coefficients.",
            "points",
            points,
            None,
        ),
        ("For each score, its constant.", "biases", biases, "int32"),
    ]
    return "\n".join(_table(*each) for each in tables)


def _table(comment: str, name: str, values: Array, kind: str | None) -> str:
    numbers = np.ravel(values).astype(np.int64).tolist() or [0]  # C has no empty arrays.
    kind = kind or np.min_scalar_type(max(numbers)).name
    text = fill(", ".join(map(str, numbers)), 100, initial_indent="    ", subsequent_indent="    ")
    return f"/* {comment} */\nstatic const {kind}_t {name}[] FLASH = {{\n{text}}};"
