"""What the command line prints: results on standard output, all else on standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, stream: TextIO | None = None) -> None:
    """Print a line. Users' text cannot steer the terminal, or fail to encode."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(
        _CONTROL.sub("?", text).encode(encoding, "replace").decode(encoding),
        file=stream,
        flush=True,
    )


def note(text: str) -> None:
    """Tell the user something that is not the result."""
    say(f"note: {text}", sys.stderr)


def print_table(rows: Iterable[Sequence[str]], stream: TextIO | None = None) -> None:
    """Cells in aligned columns."""
    table = [list(row) for row in rows]
    widths = [max(len(row[at]) for row in table) for at in range(len(table[0]))]
    for row in table:
        say(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(),
            stream,
        )


def print_json(summary: dict[str, Any], stream: TextIO | None = None) -> None:
    """Strict JSON, with null for a number that is not finite."""
    plain = json.loads(
        json.dumps(summary, default=lambda value: value.tolist()), parse_constant=lambda _: None
    )
    say(json.dumps(plain, indent=2), stream)
