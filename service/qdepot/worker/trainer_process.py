"""The worker's handle on a trainer: the child process that runs jobs, and is killed to cancel one."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import psutil

from qdepot.settings import Settings
from qdepot.storage.job_claims import JobAttempt

STARTED, IDLE, COMPILED, STOP = "started", "idle", "compiled", "stop"
# BLAS threads would compete with other jobs and with serving.
SINGLE_THREAD_ENV = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_KEY_VARIABLE_PATTERN = re.compile(r"QDEPOT_\w*KEYS?")
_COMPILE_TIMEOUT_SECONDS = 120
_START_TIMEOUT_SECONDS = 300


class TrainerExited(Exception):
    pass


class TrainerProcess:
    is_ready = False
    _has_started = False
    _pipe: "Connection[Any, Any]"
    _process: "subprocess.Popen[bytes]"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings.model_copy(update={"admin_keys": (), "read_keys": (), "feedback_keys": ()})

    def ensure_ready(self) -> None:
        """Start the process if it is not running, and block until it can accept a job."""
        if not self._is_running():
            self._spawn_process()
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self.is_ready:
            if time.monotonic() > deadline:
                self.kill()
                raise TrainerExited(f"its process was not ready after {_START_TIMEOUT_SECONDS} s")
            self.is_ready = self.wait_until_idle(1)

    def start_attempt(self, attempt: JobAttempt) -> None:
        # Until STARTED it may be compiling a kernel, which does not count towards the job's timeout.
        self._started_at = time.monotonic() + _COMPILE_TIMEOUT_SECONDS
        with suppress(OSError):
            self._pipe.send(attempt)

    def wait_until_idle(self, timeout_seconds: float) -> bool:
        with suppress(EOFError, OSError):
            while self._pipe.poll(timeout_seconds):
                if (message := self._pipe.recv()) == IDLE:
                    return True
                if isinstance(message, Exception):
                    self.kill()
                    raise TrainerExited(f"its process raised {str(message).rstrip('.')}")
                if message == COMPILED:
                    self._has_compiled = True
                else:
                    self._started_at = time.monotonic()
            if self._process.poll() is None:
                return False
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        raise TrainerExited(_describe_exit(self._process.returncode))

    def is_compiling(self) -> bool:
        """Whether the idle process still has kernels to compile, or to load from the cache."""
        if self._is_running():
            with suppress(TrainerExited):
                self.wait_until_idle(0)
        return self._is_running() and not self._has_compiled

    def request_stop(self, timeout_seconds: float) -> None:
        """Tell the trainer to save a checkpoint and exit, and wait up to `timeout_seconds`."""
        with suppress(OSError, TrainerExited):
            self._pipe.send(STOP)
            self.wait_until_idle(timeout_seconds)

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def measure_memory_bytes(self) -> int:
        """Return the resident size, plus the pages that each descendant does not share with it."""
        total = 0
        with suppress(psutil.Error):
            total = (process := psutil.Process(self._process.pid)).memory_info().rss
            for descendant in process.children(recursive=True):
                total += descendant.memory_full_info().uss
        return int(total)

    def kill(self) -> None:
        """Kill the process and its descendants, which a simulator may have started."""
        if self._is_running():
            with suppress(psutil.Error):
                for process in psutil.Process(self._process.pid).children(recursive=True):
                    process.kill()
            self._process.kill()
            self._process.wait()

    def _is_running(self) -> bool:
        return self._has_started and self._process.poll() is None

    def _spawn_process(self) -> None:
        if self._has_started:
            self._pipe.close()
        self.is_ready = self._has_compiled = False
        self._pipe, remote = Pipe()
        env = {name: value for name, value in os.environ.items() if not _KEY_VARIABLE_PATTERN.fullmatch(name)}
        with remote:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "qdepot.worker.trainer", str(remote.fileno()), str(os.getpid())],
                pass_fds=[remote.fileno()],
                stdin=subprocess.DEVNULL,
                env=SINGLE_THREAD_ENV | env,
            )
        self._has_started = True
        with suppress(OSError):  # `wait_until_idle` reports an early exit.
            self._pipe.send((self._settings, sys.path))


def _describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        return f"its process was killed by {signal.Signals(-exit_code).name}"
    return f"its process exited with code {exit_code}"
