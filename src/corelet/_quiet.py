"""Silence the warnings of trial fits, without disturbing those of the host's other threads.

``warnings.catch_warnings`` saves and restores all filters, so two threads can leave them wrong.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

THREAD_NAME = "corelet"


class _InThread:
    """In a filter, it stands for a pattern that every message of one thread, or of ours, fits."""

    def __init__(self) -> None:
        self._thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        thread = threading.current_thread()
        return self._thread is not None and (
            thread.ident == self._thread or thread.name.startswith(THREAD_NAME)
        )

    def close(self) -> None:
        self._thread = None  # Another thread's catch_warnings may hold a copy of the filter.


@contextmanager
def quiet(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore these warnings in this thread, and in corelet's pool."""
    entry, filters = ("ignore", pattern := _InThread(), category, None, 0), _filters()
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.close()
        for own in (filters, _filters()):
            with suppress(ValueError):
                own.remove(entry)


def _filters() -> Any:
    return warnings.filters
