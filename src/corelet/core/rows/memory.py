"""The memory budget: reading one, choosing a default, and refusing what exceeds it."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import psutil

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
# For the controllers of cgroups v2 ("") and v1 ("memory"): the files that hold limits, the file
# that holds the usage, and a pattern for the page cache in memory.stat.
_CGROUP_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", r"^(?:in)?active_file (\d+)"),
    "memory": (
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        r"^total_(?:in)?active_file (\d+)",
    ),
}
# Two options of glibc's mallopt, and the most to which glibc itself raises the second.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD = -1, -3, 32 << 20
# Arrays from this size on go back to the system. On 3,000 columns, a budget of 700 MB then peaked
# under 600 MB, and without this at 620 to 740 MB.
_RETURNED_BYTES = 4 << 20


def free_memory(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Bytes that this process could still take, inside every control group that holds it."""
    free = int(psutil.virtual_memory().available)
    lines = membership.read_text().splitlines() if membership.exists() else []
    for line in lines:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_files, usage_file, cache_pattern = _CGROUP_FILES[controller]
        innermost = Path(path.lstrip("/"))
        for group, limit_file in product([innermost, *innermost.parents], limit_files):
            folder = root / controller / group
            with suppress(OSError, ValueError):  # No such controller, or its limit reads "max".
                limit = int((folder / limit_file).read_text())
                usage = int((folder / usage_file).read_text())
                # Usage includes the page cache, which the kernel gives back on demand.
                statistics = (folder / "memory.stat").read_text()
                cached = sum(map(int, re.findall(cache_pattern, statistics, re.MULTILINE)))
                free = min(free, limit - usage + cached)
    return max(free, 0)


def memory_budget(memory: int | str | None) -> int:
    """Bytes, from a count, from a text such as ``"1.5GB"``, or else half of what is free."""
    if memory is None:
        return free_memory() // 2
    return parse_size(memory, "The memory budget")


@contextmanager
def returning_freed_arrays() -> Iterator[None]:
    """Stop glibc from keeping each thread's freed blocks, which no plan can allow for."""

    def set_threshold(n_bytes: int) -> None:
        if platform.libc_ver()[0] == "glibc":
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, n_bytes)
            mallopt(_M_TRIM_THRESHOLD, 2 * n_bytes)

    set_threshold(_RETURNED_BYTES)
    try:
        yield
    finally:
        set_threshold(_LARGEST_MMAP_THRESHOLD)


def parse_size(text: int | str, subject: str) -> int:
    """Bytes, from a count or from a text such as ``"32kB"``."""
    match = re.fullmatch(r"(\d+(?:\.\d*)?)\s*([kmgt]?)(i?)b?", str(text).strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{subject} must be a size such as '32kB' or '2GB', not {text!r}.")
    number, prefix, is_binary = match.groups()
    unit = 1024 ** list(_UNITS).index(prefix) if is_binary else _UNITS[prefix]
    return int(float(number) * unit)


def format_size(n_bytes: float) -> str:
    """A size for people to read."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


def require_memory(needed: float, budget: int, subject: str, remedy: str) -> None:
    """Raise an error that gives the estimate, if the work cannot fit in the budget."""
    if needed > budget:
        raise ValueError(
            f"{subject} would need about {format_size(needed)} of memory, and the budget is "
            f"{format_size(budget)}. {remedy}, or raise the budget (`max_memory`)."
        )
