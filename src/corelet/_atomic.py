"""Write outputs whole or not at all, and never over an input."""

import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def _beside(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.{purpose}")


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that replaces ``path`` only once it is complete and on disk."""
    path = Path(path)
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    partial = _beside(path, "part")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(stat.S_IMODE(path.stat().st_mode))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that appears at ``path`` once it is complete. A full one is never replaced."""
    require_empty_folder(path)
    partial = _beside(path.resolve(), "part")
    partial.mkdir()
    try:
        yield partial
        if path.is_dir():  # Windows replaces no folder, not even an empty one.
            path.rmdir()
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def require_empty_folder(path: Path) -> None:
    """Refuse to write a folder over anything."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} already exists. Name a new or empty folder.")


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], folder: Path | None = None
) -> None:
    """Refuse, before any work, outputs that cannot be written or would destroy another file.

    Only the one that is ``folder`` may be an empty folder.
    """
    sources = [path for path in inputs if path is not None and path.exists()]
    targets = [path for path in outputs if path is not None and str(path) != "-"]
    for position, target in enumerate(targets):
        place = target.resolve()
        if not place.parent.is_dir():
            raise ValueError(f"Cannot write {target}: the folder {target.parent} does not exist.")
        if place.is_dir() and (target != folder or any(place.iterdir())):
            raise ValueError(
                f"Cannot write {target}: it is a folder. Name a file, or a new folder."
            )
        if target.exists() and not (target.is_file() or target.is_dir()):
            continue  # A pipe or a device is written in place.
        try:
            tempfile.TemporaryFile(dir=place.parent).close()
        except OSError as error:
            raise ValueError(f"Cannot write {target}: {error.strerror}.") from error
        if place in [other.resolve() for other in targets[:position]]:
            raise ValueError(f"{target} is named for two outputs.")
        for source in sources:
            if (target.exists() and target.samefile(source)) or source.resolve() in place.parents:
                raise ValueError(f"The output {target} would overwrite or join the input {source}.")
