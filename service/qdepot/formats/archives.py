"""Zip archives: tells a workbook from an .npz, and converts one that holds rows to CSV."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from qdepot import limits
from qdepot.errors import TooLarge
from qdepot.formats.mdp_arrays import iter_mdp_csv
from qdepot.formats.numpy_files import translate_corruption_errors
from qdepot.formats.request_body import open_temporary_file, write_all

_WORKBOOK_MEMBER = "xl/workbook.xml"


def is_workbook(file: IO[bytes]) -> bool:
    return any(member.filename == _WORKBOOK_MEMBER for member in _list_members(file))


def is_small_npz(file: IO[bytes], max_bytes: int) -> bool:
    """Return whether the archive declares at most `max_bytes`. `numpy_files` never reads more than that."""
    return not is_workbook(file) and sum(member.file_size for member in _list_members(file)) <= max_bytes


@contextmanager
def convert_archive_to_csv(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a workbook's first sheet, or the model in the arrays `P` and `R`, as a UTF-8 CSV file."""
    if is_workbook(file):
        from qdepot.formats.xlsx import iter_workbook_csv  # Only the parser subprocess loads calamine.

        blocks = iter_workbook_csv(file)
    else:
        blocks = iter_mdp_csv(file)
    with io.BytesIO() if isinstance(file, io.BytesIO) else open_temporary_file() as output:
        for block in blocks:
            if output.tell() + len(block) > limits.EXPANDED_UPLOAD_BYTES:
                raise TooLarge(f"The archive expands to more than {limits.EXPANDED_UPLOAD_BYTES:,} bytes.")
            write_all(output, block)
        output.seek(0)
        yield output


def _list_members(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    with translate_corruption_errors("The zip archive"), zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    file.seek(0)
    return members
