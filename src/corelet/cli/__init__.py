"""The command line: arguments, progress and exit codes. Heavy imports wait until a command runs."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from corelet.cli.console import with_flags


def _stop(number: int, frame: object) -> NoReturn:
    raise SystemExit(128 + number)


def _fail(message: object, status: int = 1) -> NoReturn:
    lines = with_flags(str(message)).strip().splitlines() or [type(message).__name__]
    print(f"error: {' '.join(line.strip() for line in lines[:4])}", file=sys.stderr)
    raise SystemExit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Failures are one line; set ``CORELET_DEBUG=1`` for the traceback."""
    from corelet.cli.app import app

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _stop)  # Unwinding removes scratch and partial files.
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        status = app(arguments or ["--help"], "corelet", standalone_mode=False)
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        if os.environ.get("CORELET_DEBUG"):
            raise
        if hasattr(error, "format_message"):  # A misused flag, as Typer words it.
            _fail(error.format_message(), 2)
        if isinstance(error, MemoryError):
            _fail("Out of memory. Lower --memory or --n-core.")
        if isinstance(error, OSError) and error.strerror:
            _fail(
                f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
            )
        expected = isinstance(error, ValueError | OSError)
        _fail(
            error if expected else f"{type(error).__name__}: {error} (CORELET_DEBUG=1 shows where.)"
        )
    if status == 130:
        _fail("Interrupted.", 130)
    if status:
        raise SystemExit(status)
