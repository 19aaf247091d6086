"""Limits on input, well above what real data needs. Past one, reading stops with its name."""

import zipfile

MAX_COLUMNS = 100_000
MAX_FEATURES = 200_000
MAX_CLASSES = 5_000
MAX_CATEGORIES = 20_000
MAX_SVMLIGHT_INDEX = 2**22
MAX_LINE_BYTES = 64 << 20
# For formats that must be unpacked whole: xlsx, npz, IDX, images and model files.
MAX_UNPACKED_BYTES = 16 << 30
# A stream may expand this many times over, once it is past the size below.
MAX_EXPANSION, FREE_EXPANSION_BYTES = 500, 256 << 20


def require_within(count: float, limit: int, what: str, remedy: str = "") -> None:
    """Refuse a count that is past its limit."""
    if count > limit:
        raise ValueError(f"{what}: {count:,.0f} is past the limit of {limit:,}. {remedy}".strip())


def expansion_limit(packed_bytes: int) -> int:
    """The most that so many compressed bytes may become."""
    return max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes)


def archive_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The archive's files, once their unpacked size is known to be within the limits."""
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
    limit = min(MAX_UNPACKED_BYTES, expansion_limit(sum(m.compress_size for m in members)))
    require_within(sum(m.file_size for m in members), limit, "Unpacked bytes")
    return members
