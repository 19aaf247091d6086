"""A model as one C99 file and its header. It needs only math.h, and no heap."""

import re
from pathlib import Path

import numpy as np

from corelet import __version__, policy
from corelet._atomic import atomic_file
from corelet.estimators.encoded import EncodedModel
from corelet.exports.c_machine import Program, number_literal
from corelet.model import Classes, Model, Novelty
from corelet.tables.columns import Category, Number
from corelet.tables.encoding import Encoding, MatrixEncoding

_WIDE_TYPES = """typedef double real;
typedef {} stored;
#define MATH(name) name
#define load(x) (x)"""
_TYPES = {
    "float16": """typedef float real;
typedef unsigned short stored; /* A 16-bit float. */
#define MATH(name) name##f

static inline real load(stored half) {
    union { unsigned bits; float value; } wide;
    wide.bits = (half & 0x8000u) << 16 | (half & 0x7fffu) << 13;
    return wide.value * 0x1p112f;
}
typedef char unsigned_is_as_wide_as_float[sizeof(unsigned) == sizeof(float) ? 1 : -1];""",
    "float32": _WIDE_TYPES.format("float"),
    "float64": _WIDE_TYPES.format("double"),
}

_SCALED = f"""static real scaled(double value, double fill, double offset, double scale) {{
    const double most = {policy.MAX_FEATURE};
    const double x = ((isfinite(value) ? value : fill) - offset) / scale;
    return (real)(scale == 1 ? x : x > most ? most : x < -most ? -most : x);
}}"""

_ROW = """/* A row holds a double for each column. Give a gap as NAN, a date as days since 1970, a
   time as seconds, and a category as the number that @_level gives for it. */"""

_LEVEL = """for (long at = starts[column]; at < starts[column + 1]; at++) {
        long i = 0;
        while (text[i] && text[i] == levels[at][i]) i++;
        if (text[i] == levels[at][i]) return at - starts[column];
    }
    return -1;"""

_SCORE = "double scores[@_N_SCORES];\n    @_scores(row, scores);\n    "
_BEST = """int best = 0;
    for (int h = 1; h < @_N_SCORES; h++)
        if (scores[h] > scores[best]) best = h;
    """

# A comment, a signature and a body; @ stands for the model's name.
Function = tuple[str, str, str]


def header_path(path: Path) -> Path:
    """Where the header goes."""
    return path.with_suffix(".h") if path.suffix != ".h" else path.with_name(f"{path.name}.h")


def _strings(texts: list[str]) -> str:
    """A list of literals. Every byte but the plainest is escaped, so text stays text."""

    def escaped(byte: int) -> str:
        return chr(byte) if re.fullmatch(rb"[\w .-]", bytes([byte])) else f"\\{byte:03o}"

    literals = (f'"{"".join(map(escaped, text.encode(errors="replace")))}"' for text in texts)
    return f"{{{', '.join(literals)}}}"


def _encode(encoding: Encoding, program: Program) -> list[str]:
    """Statements that fill the features ``x`` from a ``row``."""
    if isinstance(encoding, MatrixEncoding):
        offset, scale = (
            number_literal(values[0])
            if np.ptp(values) == 0
            else f"{program.array('double', values)}[j]"
            for values in (encoding.offset, encoding.scale)
        )
        each = f"x[j] = scaled(row[j], NAN, {offset}, {scale});"
        return [f"for (long j = 0; j < {encoding.n_features}; j++) {each}"]
    lines, names = [], encoding.groups()[0]
    for column, span in encoding.spans():
        cell = f"row[{names.index(column.name)}]"
        if isinstance(column, Category):
            lines.append(
                f"if ({cell} >= 0 && {cell} < {column.width}) x[{span.start} + (long){cell}] = 1;"
            )
        elif isinstance(column, Number):
            constants = ", ".join(map(number_literal, (column.fill, column.offset, column.scale)))
            lines.append(f"x[{span.start}] = scaled({cell}, {constants});")
        else:
            lines.append(f"x[{span.start}] = isnan({cell}) != 0;")
    return lines


def _answers(model: Model) -> list[Function]:
    """The functions that turn scores into answers."""
    output, is_single = model.output, model.machine.n_heads == 1
    signature = "@_predict(const double *row)"
    if isinstance(output, Novelty):
        return [
            (
                "-1 for an outlier, else 1.",
                f"int {signature}",
                f"{_SCORE}return scores[0] < 0 ? -1 : 1;",
            )
        ]
    if not isinstance(output, Classes):
        return [("The first target.", f"double {signature}", f"{_SCORE}return scores[0];")]
    choice = (
        f"return scores[0] > {number_literal(output.cut)};" if is_single else f"{_BEST}return best;"
    )
    functions = [("The class, as a position in @_labels.", f"int {signature}", _SCORE + choice)]
    if output.sharpness is not None:
        sharpness = number_literal(output.sharpness)
        body = (
            f"out[1] = 1 / (1 + MATH(exp)(-2 * {sharpness} * scores[0]));\n    out[0] = 1 - out[1];"
        )
        if not is_single:
            body = f"""{_BEST}double total = 0;
    for (int h = 0; h < @_N_SCORES; h++)
        total += out[h] = MATH(exp)({sharpness} * (scores[h] - scores[best]));
    for (int h = 0; h < @_N_SCORES; h++) out[h] /= total;"""
        signature = "void @_probabilities(const double *row, double *out)"
        functions.append(("Writes @_N_CLASSES probabilities.", signature, _SCORE + body))
    return functions


def _level_function(encoding: Encoding, names: list[str]) -> Function:
    own = {c.name: c.levels for c in getattr(encoding, "columns", ()) if isinstance(c, Category)}
    levels = [own.get(name, ()) for name in names]
    starts = ", ".join(map(str, np.cumsum([0, *map(len, levels)])))
    return (
        'The number of a category that is spelled as in training, or -1. "" is a gap.',
        "long @_level(int column, const char *text)",
        f"static const char *const levels[] = {_strings([*sum(levels, ()), ''])};\n"
        f"    static const long starts[] = {{{starts}}};\n    {_LEVEL}",
    )


def export_c(model: EncodedModel, path: Path) -> None:
    """Write the file and its header. Its public names start with the file's own."""
    program, encoding, machine = Program(), model.input_format.encoding, model.model_.machine
    encode = "\n    ".join(_encode(encoding, program))
    body = (
        f"real x[{encoding.n_features}] = {{0}};\n    {encode}\n    "
        f"{program.scorer(machine)}(x, scores);"
    )
    functions = [
        ("Writes @_N_SCORES scores.", "void @_scores(const double *row, double *scores)", body)
    ]
    functions += _answers(model.model_)
    sizes, lists = {"COLUMNS": encoding.n_features, "SCORES": machine.n_heads}, {}
    if not isinstance(encoding, MatrixEncoding):
        lists["columns"] = encoding.groups()[0]
        sizes["COLUMNS"] = len(lists["columns"])
        functions.append(_level_function(encoding, lists["columns"]))
    if isinstance(model.model_.output, Classes):
        lists["labels"] = list(model.input_format.labels.levels)
        sizes["CLASSES"] = len(lists["labels"])
    interface = [
        _ROW if "columns" in lists else "/* A row holds its numbers in the order of training. */",
        "enum { " + ", ".join(f"@_N_{what} = {size}" for what, size in sizes.items()) + " };",
        *(f"extern const char *const @_{what}[{len(texts)}];" for what, texts in lists.items()),
        *(f"/* {comment} */\n{signature};" for comment, signature, _ in functions),
    ]
    banner = f"/* A model written by corelet {__version__}. */"
    header = [
        f'{banner}\n#ifndef @_H\n#define @_H\n#ifdef __cplusplus\nextern "C" {{\n#endif',
        *interface,
        "#ifdef __cplusplus\n}\n#endif\n#endif",
    ]
    source = [
        *header,  # Repeated, so that the file compiles whatever its header is called.
        "#include <math.h>",
        _TYPES[program.storage()],
        *([_SCALED] if "scaled(" in encode else []),
        *program.declarations(),
        *program.functions,
        *(f"const char *const @_{what}[] = {_strings(texts)};" for what, texts in lists.items()),
        *(f"{signature} {{\n    {body}\n}}" for _, signature, body in functions),
    ]
    name = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", path.stem, flags=re.ASCII))
    with atomic_file(path) as code_file, atomic_file(header_path(path)) as header_file:
        for file, sections in ((code_file, source), (header_file, header)):
            file.write(("\n\n".join(sections).replace("@", name) + "\n").encode())
