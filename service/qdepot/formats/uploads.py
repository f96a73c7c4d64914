"""The API's entry points for uploads. Small bodies are parsed in process, and large ones in a subprocess."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from qdepot.data.codec import decode_transitions
from qdepot.data.validation import validate_probabilities
from qdepot.errors import TooLarge
from qdepot.formats.archives import is_small_npz
from qdepot.formats.request_body import (
    MAX_IN_MEMORY_BYTES,
    FileFormat,
    detect_format,
    spool_body,
)
from qdepot.formats.subprocess_runner import parse_in_subprocess
from qdepot.formats.tables.builder import limit_cell_count
from qdepot.formats.tables.importer import read_table
from qdepot.formats.transitions.chunk_file import ChunkFile
from qdepot.formats.transitions.preview import read_preview
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.policy.serialization import SerializedTable
from qdepot.schemas.datasets import ColumnNames, DatasetSchema
from qdepot.schemas.policies import ImportQuery, TableLayout

_MAX_IN_PROCESS_CELLS = 50_000


@dataclass(frozen=True)
class ParsedUpload:
    """Validated, encoded transitions. `chunks` can be iterated repeatedly until the context exits."""

    schema: DatasetSchema
    row_count: int
    chunks: Iterable[bytes]


@contextmanager
def parse_upload(
    body: IO[bytes],
    *,
    content_type: str,
    gzipped: bool,
    column_names: ColumnNames,
    existing_schema: DatasetSchema | None,
) -> Iterator[ParsedUpload]:
    """Parse a file of transitions. For an append, `existing_schema` is the dataset's schema."""
    with spool_body(body, gzipped=gzipped) as file:
        if file_format := _detect_in_process_format(file, content_type):
            parser = UploadParser(column_names, existing_schema)
            chunks = list(parser.parse_file(file, file_format, use_arrow=False))
            yield ParsedUpload(parser.schema, parser.row_count, chunks)
        else:
            yield from _parse_large_file(file, content_type, column_names, existing_schema, is_complete=False)


@contextmanager
def parse_inline_transitions(
    rows: list[dict[str, Any]] | IO[bytes], names: ColumnNames | None = None
) -> Iterator[ParsedUpload]:
    """Parse a request's `transitions`. Nothing can be appended, so a model's probabilities must sum to 1.

    A large array is passed as a file with its JSON.
    """
    names = (names or ColumnNames()).model_copy(update={"encoding": None})
    if isinstance(rows, list):
        parser = UploadParser(names, None)
        chunks = list(parser.parse_records([rows]))
        if parser.schema.kind == "model":
            validate_probabilities(decode_transitions(parser.schema, chunks))
        yield ParsedUpload(parser.schema, parser.row_count, chunks)
    else:
        yield from _parse_large_file(rows, "application/json", names, None, is_complete=True)


@contextmanager
def parse_table_upload(
    body: IO[bytes], *, content_type: str, gzipped: bool, options: ImportQuery
) -> Iterator[tuple[SerializedTable, TableLayout]]:
    """Yield the table in its stored form, so that a large one is never in this process's memory."""
    with spool_body(body, gzipped=gzipped) as file:
        parsed = None
        if file_format := _detect_in_process_format(file, content_type):
            # A small file can describe a large, sparse table, which the subprocess then builds.
            with suppress(TooLarge), limit_cell_count(_MAX_IN_PROCESS_CELLS):
                parsed = read_table(io.BytesIO(file.read()), file_format, options)
        if parsed:
            yield SerializedTable.from_table(parsed.table), parsed.layout
            return
        task = {"kind": "table", "content_type": content_type, "options": options.model_dump()}
        with parse_in_subprocess(file, task) as (result, output):
            yield SerializedTable(output, *result["summary"]), TableLayout(**result["layout"])


def parse_preview(body: IO[bytes], *, content_type: str, encoding: str | None) -> dict[str, Any]:
    with spool_body(body, gzipped=False) as file:
        if file_format := _detect_in_process_format(file, content_type):
            return read_preview(file, file_format, encoding)
        task = {"kind": "preview", "content_type": content_type, "encoding": encoding}
        with parse_in_subprocess(file, task) as (result, _):
            return {"columns": result["columns"]}


def _detect_in_process_format(file: IO[bytes], content_type: str) -> FileFormat | None:
    """Return the format of a body that is too small to need the subprocess's resource limits."""
    if not isinstance(file, io.BytesIO):
        return None
    if (file_format := detect_format(file, content_type)) == "zip":
        return file_format if is_small_npz(file, MAX_IN_MEMORY_BYTES) else None
    return file_format if file_format in ("csv", "json", "npy") else None


def _parse_large_file(
    file: IO[bytes], content_type: str, names: ColumnNames, schema: DatasetSchema | None, *, is_complete: bool
) -> Iterator[ParsedUpload]:
    """Yield one upload, and close its chunk file when the generator resumes."""
    task = {
        "kind": "transitions",
        "content_type": content_type,
        "column_names": names.model_dump(),
        "existing_schema": schema and schema.model_dump(),
        "is_complete": is_complete,
    }
    with parse_in_subprocess(file, task) as (result, output):
        yield ParsedUpload(DatasetSchema(**result["schema"]), result["row_count"], ChunkFile(output))
