"""Runs `subprocess_main`, so that parsing a large file takes none of the web worker's CPU time or memory.

Starting the process takes far longer than parsing a small Parquet file, so one is kept for the next upload.
"""

import io
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from threading import BoundedSemaphore, Lock, Timer
from typing import IO, Any

import orjson

from qdepot import errors, limits
from qdepot.formats.request_body import open_temporary_file, write_all
from qdepot.processes import block_stop_signals

_SUBPROCESS_SLOTS = BoundedSemaphore(2)
# Thread pools and reserved arenas would count against the subprocess's memory limit.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_RESOURCE_LIMIT_EXIT_CODES = (-signal.SIGXCPU, -signal.SIGABRT)
_IDLE_SECONDS = 300


@contextmanager
def parse_in_subprocess(file: IO[bytes], task: dict[str, Any]) -> Iterator[tuple[dict[str, Any], IO[bytes]]]:
    """Yield the subprocess's JSON result and its output file, or re-raise its QdepotError."""
    with ExitStack() as stack:
        if isinstance(file, io.BytesIO):
            data, file = file.getvalue(), stack.enter_context(open_temporary_file())
            write_all(file, data)
        file.seek(0)
        output = stack.enter_context(open_temporary_file())
        result = _run_task(task, [file.fileno(), output.fileno()])
        if error_code := result.get("error_code"):
            raise errors.CLASSES_BY_CODE[error_code](result["detail"], **result["extensions"])
        output.seek(0)
        yield result, output


def make_resource_limit_error() -> errors.TooLarge:
    return errors.TooLarge(
        f"Parsing the file takes more than {limits.PARSE_SECONDS} seconds or "
        f"{limits.PARSE_MEMORY_BYTES // limits.MIB:,} MiB of memory. Split it into smaller files."
    )


class _ParserProcess:
    """Runs one task at a time, and exits when its socket closes."""

    def __init__(self) -> None:
        self._socket, child_socket = socket.socketpair()
        self._connection = Connection(os.dup(self._socket.fileno()))
        with child_socket, block_stop_signals():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "qdepot.formats.subprocess_main"],
                stdin=child_socket.fileno(),
                env={k: v for k, v in os.environ.items() if not k.startswith("QDEPOT_")} | _ENVIRONMENT,
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def run_task(self, task: dict[str, Any], descriptors: list[int]) -> dict[str, Any]:
        with suppress(EOFError, ConnectionError):
            socket.send_fds(self._socket, [b"\0"], descriptors)
            self._connection.send_bytes(orjson.dumps(task))
            if not self._connection.poll(2 * limits.PARSE_SECONDS):
                raise make_resource_limit_error()
            return dict(orjson.loads(self._connection.recv_bytes()))
        if (exit_code := self._process.wait()) in _RESOURCE_LIMIT_EXIT_CODES:
            raise make_resource_limit_error()
        raise errors.Unavailable(f"The file parser process exited with code {exit_code}. Nothing was stored.")

    def stop(self) -> None:
        self._connection.close()
        self._socket.close()
        self._process.kill()
        self._process.wait()


class _ProcessPool:
    """Keeps at most one idle process, for `_IDLE_SECONDS`."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._idle: tuple[_ParserProcess, Timer] | None = None

    def acquire_process(self) -> _ParserProcess:
        if (process := self._swap_idle(None)) and process.is_running:
            return process
        if process:
            process.stop()
        return _ParserProcess()

    def set_idle_process(self, process: _ParserProcess | None) -> None:
        if previous := self._swap_idle(process):
            previous.stop()

    def _swap_idle(self, process: _ParserProcess | None) -> _ParserProcess | None:
        with self._lock:
            previous, self._idle = self._idle, None
            if process:
                timer = Timer(_IDLE_SECONDS, self.set_idle_process, [None])
                timer.daemon = True
                timer.start()
                self._idle = process, timer
        if previous is None:
            return None
        previous[1].cancel()
        return previous[0]


_POOL = _ProcessPool()


def _run_task(task: dict[str, Any], descriptors: list[int]) -> dict[str, Any]:
    with _SUBPROCESS_SLOTS, ExitStack() as cleanup:
        process = _POOL.acquire_process()
        cleanup.callback(process.stop)
        result = process.run_task(task, descriptors)
        if result.pop("is_reusable"):
            cleanup.pop_all()
            _POOL.set_idle_process(process)
    return result
