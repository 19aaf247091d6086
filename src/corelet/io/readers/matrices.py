"""Files of plain numbers: svmlight, NumPy arrays, IDX, and folders of images."""

import io
import math
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from corelet import limits
from corelet._types import Array
from corelet.io.batch import BATCH_CELLS, Batch
from corelet.io.options import ReadOptions
from corelet.io.readers.streams import open_bytes, text_chunks
from corelet.tables.cells import text_series

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Larger pictures are shrunk to this many pixels a side.
_MAX_SIDE = 64


def read_svmlight(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """Column ``j`` of a batch holds index ``j``, and labels stay as they are written."""
    for chunk in text_chunks(path, options):
        lines = pl.Series(chunk, dtype=pl.String).str.replace(r"#.*", "").str.strip_chars()
        lines = lines.filter(lines != "")
        if not len(lines):
            continue
        labels = lines.str.extract(r"^([^\s:]+)(?:\s|$)")
        features = "0 " + lines.str.replace(r"^[^\s:]+(\s|$)", "")
        try:
            X = load_svmlight_file(io.BytesIO("\n".join(features).encode()), zero_based=True)[0]
        except OverflowError:
            X = sparse.csr_matrix((0, 2**31))
        except ValueError as error:
            raise ValueError(f"{path.name} is not valid svmlight: {error}") from error
        limits.require_within(
            X.shape[1] - 1, limits.MAX_SVMLIGHT_INDEX, "The largest svmlight index"
        )
        yield Batch(X=X, labels=labels, is_indexed=True)


def array_batches(X: Array, y: Array | None = None) -> Iterator[Batch]:
    """Slices of an array of rows, each flattened."""
    if X.ndim < 2 or X.dtype.kind not in "biuf":
        raise ValueError(
            f"Expected rows of numbers, but the array has shape {X.shape} and type {X.dtype}."
        )
    if y is not None and len(y) != len(X):
        raise ValueError(f"There are {len(X):,} rows but {len(y):,} labels.")
    width = math.prod(X.shape[1:])
    limits.require_within(width, limits.MAX_FEATURES, "Features")
    size = max(BATCH_CELLS // max(width, 1), 1)
    for start in range(0, len(X), size):
        rows = np.asarray(X[start : start + size], X.dtype.newbyteorder("="))
        labels = None if y is None else text_series(y[start : start + size])
        yield Batch(X=rows.reshape(len(rows), width), labels=labels, row_shape=X.shape[1:])


def read_npz(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """The arrays ``X`` and, if it is there, ``y``."""
    with zipfile.ZipFile(path) as archive:
        limits.archive_members(archive)
    with np.load(path, allow_pickle=False) as arrays:
        names = {name.lower(): name for name in arrays.files}
        if "x" not in names:
            raise ValueError(f"{path.name} needs an array named X, but holds {arrays.files}.")
        X, y = arrays[names["x"]], arrays[names["y"]] if "y" in names else None
    yield from array_batches(X, y)


def load_npy(path: Path) -> Array:
    """The array, mapped and not read."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def load_idx(path: Path) -> Array:
    """The array of an IDX file, the format of MNIST."""
    with open_bytes(path) as stream:
        _, _, code, n_axes = stream.read(4)
        header = stream.read(4 * n_axes).ljust(4 * n_axes, b"\xff")
        shape, dtype = struct.unpack(f">{n_axes}I", header), np.dtype(IDX_TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        limits.require_within(size, limits.MAX_UNPACKED_BYTES, f"Bytes that {path.name} declares")
        data = stream.read()
    if len(data) != size:
        raise ValueError(
            f"{path.name} is damaged or cut short: its header promises {size:,} bytes."
        )
    return np.frombuffer(data, dtype).reshape(shape)


def read_images(folder: Path, files: list[Path], options: ReadOptions) -> Iterator[Batch]:
    """Pictures of one size and mode, each labelled with the name of its subfolder."""
    from PIL import Image, ImageOps

    def opened(file: Path) -> Image.Image:
        try:
            with Image.open(file) as picture:
                if picture.mode.startswith("I"):  # Converting 16 bits would clip, not scale.
                    return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
                return ImageOps.exif_transpose(picture).convert(
                    "L" if picture.mode in ("1", "L", "LA") else "RGB"
                )
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{file} cannot be read as a picture: {error}") from error

    shape = options.row_shape
    if shape is None:
        probes = [opened(file) for file in files[:: -(-len(files) // 50)]]
        sizes = [picture.size for picture in probes]
        width, height = max(sorted(set(sizes)), key=sizes.count)
        shrink = min(1, _MAX_SIDE / max(width, height))
        shape = (max(round(height * shrink), 1), max(round(width * shrink), 1))
        shape += (3,) if any(picture.mode == "RGB" for picture in probes) else ()
    size = max(BATCH_CELLS // math.prod(shape), 1)
    for start in range(0, len(files), size):
        names = [file.relative_to(folder) for file in files[start : start + size]]
        pictures = [
            opened(folder / name).convert("RGB" if shape[2:] == (3,) else "L") for name in names
        ]
        if any(picture.size != (shape[1], shape[0]) for picture in pictures):
            options.notify(f"Pictures are resized to {shape[1]} × {shape[0]}.")
        pixels = np.array(
            [np.asarray(picture.resize((shape[1], shape[0]))) for picture in pictures]
        )
        labels = pl.Series(
            [name.parts[0] if name.parts[1:] else None for name in names], dtype=pl.String
        )
        yield replace(
            next(array_batches(pixels)),
            labels=labels,
            files=pl.Series([name.as_posix() for name in names]),
        )
