"""The subprocess that parses files within resource limits. Its stdin is a socket for tasks and results."""

import gc
import math
import os
import resource
import socket
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any

import orjson

from qdepot import limits
from qdepot.data.codec import decode_transitions
from qdepot.data.validation import validate_probabilities
from qdepot.errors import QdepotError
from qdepot.formats.request_body import FileFormat, decompress_file, detect_format, write_all
from qdepot.formats.subprocess_runner import make_resource_limit_error
from qdepot.formats.tables.importer import read_table
from qdepot.formats.transitions.chunk_file import ChunkFile
from qdepot.formats.transitions.preview import read_preview
from qdepot.formats.transitions.upload_parser import UploadParser
from qdepot.policy.serialization import SerializedTable
from qdepot.schemas.datasets import ColumnNames, DatasetSchema
from qdepot.schemas.policies import ImportQuery

_MIN_ARROW_BYTES = 2 * limits.MIB
_MAX_REUSABLE_SECONDS = 1
"""A longer task gains little from a running process, and may leave it holding much memory."""


def main() -> None:
    os.nice(5)
    gc.disable()  # Parsing creates millions of containers and no reference cycles.
    channel, connection = socket.socket(fileno=0), Connection(os.dup(0))
    with suppress(EOFError, ConnectionError):  # The web worker has exited.
        while descriptors := socket.recv_fds(channel, 1, 2)[1]:
            started = time.process_time()
            _limit_resources(limits.PARSE_SECONDS + math.ceil(started))
            result = _run_task(orjson.loads(connection.recv_bytes()), *descriptors)
            is_reusable = time.process_time() - started < _MAX_REUSABLE_SECONDS
            connection.send_bytes(orjson.dumps({"is_reusable": is_reusable} | result))
            gc.collect()
            gc.freeze()  # What remains is imported modules, which later collections need not scan.


def _run_task(task: dict[str, Any], input_fd: int, output_fd: int) -> dict[str, Any]:
    try:
        with (
            os.fdopen(input_fd, "rb") as body,
            os.fdopen(output_fd, "r+b", buffering=0) as output,
            decompress_file(body) as file,
        ):
            file_format = detect_format(file, task["content_type"])
            if task["kind"] == "preview":
                return read_preview(file, file_format, task["encoding"])
            if task["kind"] == "table":
                table, layout = read_table(file, file_format, ImportQuery(**task["options"]))
                serialized = SerializedTable.from_table(table)
                write_all(output, serialized.file.read())
                return {"layout": layout.model_dump(), "summary": serialized[1:]}
            return _parse_transitions(task, file, file_format, ChunkFile(output))
    except QdepotError as error:
        return _describe_error(error)
    except MemoryError:
        return _describe_error(make_resource_limit_error()) | {"is_reusable": False}


def _describe_error(error: QdepotError) -> dict[str, Any]:
    return {"error_code": error.code, "detail": error.detail, "extensions": error.extensions}


def _limit_resources(cpu_seconds: int) -> None:
    for resource_id, soft_limit in (
        (resource.RLIMIT_DATA, limits.PARSE_MEMORY_BYTES),
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError, OSError):  # Raised if the operator's hard limit is lower.
            resource.setrlimit(resource_id, (soft_limit, resource.getrlimit(resource_id)[1]))


def _parse_transitions(task: Any, file: IO[bytes], format: FileFormat, chunks: ChunkFile) -> dict[str, Any]:
    existing_schema = task["existing_schema"] and DatasetSchema(**task["existing_schema"])
    parser = UploadParser(ColumnNames(**task["column_names"]), existing_schema)
    use_arrow = os.fstat(file.fileno()).st_size > _MIN_ARROW_BYTES
    chunks.write_chunks(parser.parse_file(file, format, use_arrow=use_arrow))
    if task["is_complete"] and parser.schema.kind == "model":
        validate_probabilities(decode_transitions(parser.schema, chunks))
    return {"schema": parser.schema.model_dump(), "row_count": parser.row_count}


if __name__ == "__main__":
    main()
