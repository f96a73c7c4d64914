"""Reads arrays from .npy and .npz. Headers are validated before any data, and nothing is unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid, TooLarge, format_value

ShapeCheck = Callable[[str, tuple[int, ...]], None]
"""Takes an array's name and declared shape, and raises an error to reject it before it is read."""

_MAX_ARRAY_BYTES = 256 * limits.MIB
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, OverflowError, SyntaxError, tokenize.TokenError),
)


@contextmanager
def translate_corruption_errors(subject: str = "The NumPy file") -> Iterator[None]:
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        raise Invalid(f"{subject} is corrupted: {format_value(str(error), 200)}. Write it again.") from None


def list_arrays(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_member(archive: zipfile.ZipFile, name: str, check_shape: ShapeCheck | None = None) -> NDArray[Any]:
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has a compression method that NumPy does not use")
    with archive.open(member) as stream:
        return read_array(stream, name, check_shape, member.file_size)


def read_array(
    stream: IO[bytes], name: str, check_shape: ShapeCheck | None, stream_bytes: int = _MAX_ARRAY_BYTES
) -> NDArray[Any]:
    """Read one .npy. No more than `stream_bytes` of data are decompressed, whatever the header declares."""
    shape, fortran_order, dtype = _HEADER_READERS[npy.read_magic(stream)](stream)
    if dtype.kind not in "biufU" or not dtype.itemsize:
        raise Invalid(f"{name} has dtype {format_value(str(dtype))}. Save numbers: nothing is unpickled.")
    if min(shape, default=0) < 0:
        raise ValueError(f"{name} has the shape {shape}")
    if check_shape:
        check_shape(name, shape)
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize > _MAX_ARRAY_BYTES:
        raise TooLarge(f"{name} is larger than {_MAX_ARRAY_BYTES:,} bytes.")
    byte_count = math.prod(shape) * dtype.itemsize
    data = stream.read(min(byte_count, stream_bytes) + 1)  # Reading to the end makes zipfile verify the CRC.
    if len(data) != byte_count:
        raise ValueError(f"{name} does not have the {byte_count} bytes that its header declares")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    if dtype.kind == "U":
        data.decode("utf-32-be" if dtype.byteorder == ">" else "utf-32-le")  # Rejects invalid code points.
    return array
