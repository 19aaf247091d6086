"""The header of the integer C: how a row is filled in, and the names of columns and levels."""

import re
from dataclasses import dataclass
from itertools import count
from textwrap import fill
from unicodedata import normalize

import numpy as np

from corelet import policy
from corelet._types import Array
from corelet.exports.c import c_strings
from corelet.model import Compact
from corelet.model.flash import Footprint
from corelet.model.outputs import Output, Quantities
from corelet.tables.columns import Category
from corelet.tables.encoding import Encoding, TableEncoding
from corelet.tables.vocabulary import key_of

# What 1 is in a class's score and in a probability.
ONE = 4096
_OURS = "H GAP OTHER ONE N_COLUMNS N_SCORES N_CLASSES TARGET_DECIMALS predict scores probabilities"
_UNITS = {
    "date": ", in days since 1970",
    "time": ", in seconds",
    "cycle": ", as a share of that cycle in UTC, from midnight, Monday or 1 January",
}
_SHOWN_COLUMNS = 40

_LEVEL = """/* The index of a category as training wrote it, in UTF-8; or @_OTHER. "" is a gap.
   On an AVR its texts take RAM, which the names above do not. */
static inline int32_t @_level(int column, const char *text) {{
    const char *const *levels = 0;
    int32_t count = 0;
    switch (column) {{
{cases}    default: break;
    }}
    while (*text && count--) {{
        const char *at = text, *level = levels[count];
        while (*at && *at == *level) at++, level++;
        if (*at == *level) return count;
    }}
    return *text ? (int32_t)@_OTHER : @_GAP;
}}"""

_INTERVAL = """/* Bounds around a prediction that hold {coverage:.0%} of the targets. */
static inline void @_interval(int32_t prediction, int32_t *low, int32_t *high) {{
    static const int32_t knots[] = {{{knots}}};
    static const int32_t widths[] = {{{widths}}};
    int k = 0;
    while (k < {last} && prediction >= knots[k + 1]) k++;
    int64_t width = widths[k];
    if (k < {last} && prediction > knots[k])
        width += (widths[k + 1] - width) * ((int64_t)prediction - knots[k])
            / ((int64_t)knots[k + 1] - knots[k]);
    *low = (int32_t)(prediction - width < {floor} ? {floor} : prediction - width);
    *high = (int32_t)(prediction + width > 2147483647L ? 2147483647L : prediction + width);
}}"""


@dataclass(frozen=True)
class Row:
    """How the tables read a row. Its columns have ``names``, ``kinds`` and ``decimals``."""

    names: list[str]
    kinds: list[str]
    decimals: Array
    # For each table, its column; for each number, its middle; for each category, a gap's entry.
    columns: Array
    middles: Array
    gap_entries: Array
    # By column, the levels that have an index.
    levels: dict[int, list[str]]


def row_of(machine: Compact, encoding: Encoding) -> Row:
    """The machine knows features. This finds the cells that they stand for."""
    (names, owners), (offset, scale, _) = encoding.inputs(), encoding.scaling
    kinds, spelled = ["number"] * len(names), dict[int, str]()
    for column, span in encoding.spans() if isinstance(encoding, TableEncoding) else ():
        if column.role != "gap":
            kinds[owners[span.start]] = column.kind
        if isinstance(column, Category):
            spelled |= dict(enumerate(column.levels, span.start))
    decimals, columns, middles, gaps, levels = np.zeros(len(kinds), int), [], [], [], {}
    for features, _, _, grid, _ in machine.tables():
        columns.append(at := int(owners[first := features[0]]))
        if grid is None:
            levels[at] = [spelled[feature] for feature in features]
            keys = ["other", *map(key_of, levels[at])]
            gaps.append(keys.index("") if "" in keys else 0)
        else:
            decimals[at] = np.rint(-np.log10(grid.step * scale[first]))
            middles.append(
                round((grid.middle * scale[first] + offset[first]) * 10.0 ** decimals[at])
            )
    return Row(
        names,
        kinds,
        decimals,
        np.array(columns),
        np.array(middles),
        np.array(gaps),
        levels,
    )


def interface(
    row: Row, labels: tuple[str, ...], n_heads: int, decimals: int, cost: Footprint
) -> list[str]:
    """The constants and the functions."""
    sizes = {"N_COLUMNS": len(row.names), "N_SCORES": n_heads}
    sizes |= {"N_CLASSES": len(labels), "ONE": ONE} if labels else {"TARGET_DECIMALS": decimals}
    functions = """/* The first target, times 10 to the power of @_TARGET_DECIMALS. */
int32_t @_predict(const int32_t *row);
/* Writes all @_N_SCORES targets, likewise. */
void @_scores(const int32_t *row, int32_t *scores);"""
    if labels:
        functions = """/* The class, as a position in @_labels. */
int @_predict(const int32_t *row);
/* Writes @_N_SCORES scores, times @_ONE. Of two classes, a positive score chooses the second. */
void @_scores(const int32_t *row, int32_t *scores);
/* Writes @_N_CLASSES probabilities, times @_ONE. */
void @_probabilities(const int32_t *row, int32_t *out);"""
    return [
        f"""/* On a Cortex-M0 it takes at most {cost.flash} bytes of flash, and {cost.ram} of RAM
   with its row. An answer takes at most {cost.operations} multiplications. */""",
        "enum { " + ", ".join(f"@_{name} = {size}" for name, size in sizes.items()) + " };",
        "#define @_GAP (-2147483647L - 1) /* A missing value, in any column. */",
        functions,
    ]


def names_of(row: Row, labels: tuple[str, ...]) -> list[str]:
    """An example, and the names. All are static, so they cost flash only where they are used."""
    taken = {*_OURS.split(), "decimals", "columns", "labels", "level", "interval"}
    words = [_identifier(name) or f"column_{at}" for at, name in enumerate(row.names)]
    columns = [_unique(f"COLUMN_{word}", taken) for word in words]
    levels = {
        at: [_unique(f"{words[at]}_{_identifier(text) or n}", taken) for n, text in enumerate(own)]
        for at, own in row.levels.items()
    }
    lists = {"columns": row.names} | ({"labels": list(labels)} if labels else {})
    cases = "".join(
        f"    case {at}: {{\n        static const char *const own[] = {c_strings(own)};\n"
        f"        levels = own, count = {len(own)};\n        break;\n    }}\n"
        for at, own in row.levels.items()
    )
    decimals = _wrapped(
        f"static const int8_t @_decimals[] = {{{', '.join(map(str, row.decimals))}}};"
    )
    return [
        _example(row, columns, levels, bool(labels)),
        _wrapped(f"enum {{ {', '.join(columns)} }};"),
        "enum { @_OTHER = -1 }; /* Any level that has no name here. */",
        *(_wrapped(f"enum {{ {', '.join(own)} }};") for own in levels.values()),
        f"/* A number is given times 10 to the power of its column's decimals. */\n{decimals}",
        *(
            f"static const char *const @_{name}[] = {c_strings(own)};"
            for name, own in lists.items()
        ),
        _LEVEL.format(cases=cases),
    ]


def interval_of(output: Output, unit: float) -> list[str]:
    """The function for one target's intervals, if it has them. ``unit`` is an answer of 1."""
    coverage = policy.USUAL_COVERAGE
    if (
        not isinstance(output, Quantities)
        or output.coverages is None
        or output.coverages[-1] < coverage
    ):
        return []
    if len(width := output.half_width(coverage)) > 1:
        return []
    knots = np.zeros(1) if output.knots is None else output.knots
    texts = [
        ", ".join(map(str, np.rint(own * unit).clip(1 - 2**31, 2**31 - 1).astype(int)))
        for own in (knots, width * output.factor(knots))
    ]
    floor = "0" if output.is_non_negative else "-2147483647L"
    return [
        _INTERVAL.format(
            coverage=coverage, knots=texts[0], widths=texts[1], last=len(knots) - 1, floor=floor
        )
    ]


def _example(row: Row, columns: list[str], levels: dict[int, list[str]], has_classes: bool) -> str:
    middles, lines = dict(zip(row.columns.tolist(), row.middles.tolist(), strict=False)), []
    for at in sorted(row.columns.tolist())[:_SHOWN_COLUMNS]:
        if at in levels:
            lines.append(f"row[{columns[at]}] = {levels[at][0]};")
        else:
            value, decimals = middles[at], int(row.decimals[at])
            meaning = (
                f"{value / 10.0**decimals:.{max(decimals, 0)}f}{_UNITS.get(row.kinds[at], '')}"
            )
            lines.append(
                f"row[{columns[at]}] = {value};" + f"  // {meaning}" * (meaning != str(value))
            )
    lines += ["// And so on."] * (len(row.columns) > _SHOWN_COLUMNS)
    call = f"{'int label' if has_classes else 'int32_t target'} = @_predict(row);"
    body = "\n".join(f"   {line}" for line in ["int32_t row[@_N_COLUMNS] = {0};", *lines, call])
    return f"/* A call, with a typical value in each column that the model reads:\n\n{body}\n*/"


def _identifier(text: str) -> str:
    plain = normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", plain))[:40]


def _unique(name: str, taken: set[str]) -> str:
    found = next(own for n in count(1) if (own := f"{name}_{n}" if n > 1 else name) not in taken)
    taken.add(found)
    return f"@_{found}"


def _wrapped(text: str) -> str:
    return fill(text, 96, subsequent_indent="    ", break_long_words=False)
