"""Open a file's bytes or text, whatever it is compressed or encoded with."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from corelet.io import limits
from corelet.io.options import ReadOptions

HEAD_BYTES = 1 << 18
_CHUNK_CHARS = 8 << 20
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("corelet.cp1252", _as_windows_text)


def archive_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The archive's files, once their unpacked size is known to be within the limits."""
    members = [
        m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")
    ]
    size, packed = sum(m.file_size for m in members), sum(m.compress_size for m in members)
    limits.require_within(
        size, min(limits.MAX_UNPACKED_BYTES, expansion_limit(packed)), "Unpacked bytes"
    )
    return members


def expansion_limit(packed_bytes: int) -> int:
    """The most that so many compressed bytes may become."""
    return max(limits.FREE_EXPANSION_BYTES, limits.MAX_EXPANSION * packed_bytes)


class _Metered(io.RawIOBase):
    """Counts what a decompressor gives, to stop one that never ends."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path, self._count = stream, path, 0
        self._limit = expansion_limit(path.stat().st_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{self._path.name} is damaged or cut short: {error}") from error
        self._count += len(data)
        limits.require_within(
            self._count, self._limit, f"Bytes unpacked from {self._path.name}", "Unpack it first."
        )
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed as its first bytes, not its name, call for."""
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        magic = file.peek(10)[:10]
        packed: Any = None
        if magic.startswith(b"\x1f\x8b"):
            packed = gzip.GzipFile(fileobj=file)
        elif magic.startswith(b"BZh") and magic[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
            packed = bz2.BZ2File(file)
        elif magic.startswith(b"\xfd7zXZ"):
            packed = stack.enter_context(lzma.open(file))
        elif magic.startswith(b"\x28\xb5\x2f\xfd"):
            packed = pa.CompressedInputStream(file, "zstd")
        elif magic.startswith(b"PK\x03\x04"):
            if not zipfile.is_zipfile(path):
                raise ValueError(f"{path.name} is damaged or cut short.")
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = archive_members(archive)
            if len(members) == 1 and not members[0].filename.endswith(".npy"):
                packed = archive.open(members[0])
        yield (
            file
            if packed is None
            else io.BufferedReader(_Metered(stack.enter_context(packed), path))
        )


def guess_encoding(head: bytes) -> str:
    """The encoding that a byte order mark or a pattern of zeros shows, else UTF-8."""
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:1000:2].count(0), head[1:1000:2].count(0)
    if abs(even - odd) > len(head[:1000]) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def text_chunks(path: Path, options: ReadOptions, *, quoted: bool = False) -> Iterator[str]:
    """The file's text in whole lines. With ``quoted``, a chunk does not end inside quotes."""
    with open_bytes(path) as stream:
        head = stream.read(HEAD_BYTES)
    encoding = options.encoding or guess_encoding(head)
    try:
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise ValueError(f"--encoding {encoding}: there is no such encoding.") from None
    lenient = options.encoding is None and encoding == "utf-8-sig"
    try:
        codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeDecodeError:
        if lenient:
            options.notify(
                f"{path.name} is not UTF-8, and is read as Windows-1252. Use --encoding if "
                "that is wrong."
            )
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding, "corelet.cp1252" if lenient else "strict")
        try:
            while chunk := text.read(_CHUNK_CHARS):
                yield chunk + _rest_of_record(text, chunk.count('"') if quoted else None)
        except UnicodeError as error:
            raise ValueError(f"{path.name} is not {encoding} text. Name its --encoding.") from error


def _rest_of_record(text: IO[str], n_quotes: int | None) -> str:
    lines: list[str] = []
    # A stray quote never closes, so the search for one that does is bounded.
    while not lines or (n_quotes is not None and n_quotes % 2 and lines[-1] and len(lines) < 1000):
        lines.append(text.readline(limits.MAX_LINE_BYTES + 1))
        limits.require_within(len(lines[-1]), limits.MAX_LINE_BYTES, "Characters in a line")
        if n_quotes is not None:
            n_quotes += lines[-1].count('"')
    return "".join(lines)
