"""The memory budget: reading one, choosing a default, and refusing what exceeds it."""

import re
from pathlib import Path

import psutil

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_CGROUP = Path("/sys/fs/cgroup")
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


def free_memory(cgroup: Path = _CGROUP) -> int:
    """Bytes that this process could still take, inside its container's limit if it has one."""
    free = int(psutil.virtual_memory().available)
    for limit, usage, details in _CGROUP_FILES:
        try:
            room = int((cgroup / limit).read_text()) - int((cgroup / usage).read_text())
            # Usage counts cached files, which the kernel gives back on demand.
            cached = re.search(r"inactive_file (\d+)", (cgroup / details).read_text())
        except (OSError, ValueError):  # No such controller, or its limit reads "max".
            continue
        free = min(free, room + (int(cached[1]) if cached else 0))
    return free


def memory_budget(memory: int | str | None) -> int:
    """Bytes, from a count, from a text such as ``"1.5GB"``, or else half of what is free."""
    if memory is None:
        return free_memory() // 2
    size = re.fullmatch(r"(\d+(?:\.\d*)?)\s*([kmgt]?)(i?)b?", str(memory).strip().lower())
    if not size or not float(size[1]):
        raise ValueError(
            f"The memory budget must be a size such as '500MB' or '2GB', not {memory!r}."
        )
    unit = 1024 ** list(_UNITS).index(size[2]) if size[3] else _UNITS[size[2]]
    return int(float(size[1]) * unit)


def format_size(n_bytes: float) -> str:
    """A size for people to read."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


def require_memory(needed: float, budget: int, subject: str, remedy: str) -> None:
    """Refuse, with the estimate, work that cannot fit."""
    if needed > budget:
        raise ValueError(
            f"{subject} would need about {format_size(needed)} of memory, and the budget is "
            f"{format_size(budget)}. {remedy}, or raise the budget (`max_memory`)."
        )
