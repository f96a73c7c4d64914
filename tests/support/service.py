"""Runs real qdepot processes on loopback, for the benchmarks and the tests."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

QDEPOT_COMMAND = (sys.executable, "-m", "qdepot")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(predicate: Callable[[], Any], timeout_seconds: float = 60) -> Any:
    """Poll `predicate` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"The predicate is still false after {timeout_seconds} s."
        time.sleep(0.02)
    return result


class ProcessGroup:
    """Runs a command in a new process group. `settings` become QDEPOT_* environment variables."""

    def __init__(
        self, command: Sequence[Any], directory: Path, env: dict[str, str] | None = None, **settings: Any
    ):
        self.command = [str(argument) for argument in command]
        self.directory = directory
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("QDEPOT_")}
        self.env |= {f"QDEPOT_{name.upper()}": str(value) for name, value in settings.items()} | (env or {})
        self.log_path = directory / f"output-{time.monotonic_ns()}.log"

    def start(self) -> Self:
        with self.log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, cwd=self.directory, env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        return self

    def stop(self) -> int:
        """Send SIGTERM and return the exit code."""
        self.popen.terminate()
        return self.popen.wait(30)

    def signal_group(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal_number)

    def kill(self) -> None:
        processes = self.list_processes()
        self.signal_group(signal.SIGKILL)
        self.popen.wait()
        wait_until(lambda: not any(map(is_alive, processes)))

    def list_processes(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            leader = psutil.Process(self.popen.pid)
            return [leader, *leader.children(recursive=True)]
        return []

    def list_trainers(self) -> list[psutil.Process]:
        """Return the job worker's trainer processes."""
        trainers = []
        for process in self.list_processes():
            with suppress(psutil.Error):
                if "qdepot.worker.trainer" in process.cmdline():
                    trainers.append(process)
        return trainers

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()


class Service(ProcessGroup):
    """`qdepot serve`, or another HTTP server on `port`. `http` authenticates with the first admin key."""

    ready_path = "/readyz"

    def __init__(self, directory: Path, command: Sequence[Any] = (*QDEPOT_COMMAND, "serve"), **settings: Any):
        self.port = settings.setdefault("port", find_free_port())
        super().__init__(command, directory, **settings)
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = settings.get("admin_keys", "").partition(",")[0] or None
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=240, trust_env=False)

    def start(self) -> Self:
        super().start()
        wait_until(self._is_ready)
        return self

    def train_policy(self, **request: Any) -> dict[str, Any]:
        """Train, assert that the job finished successfully, and return it."""
        response = self.http.post("/train?wait=220", json=request)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_until_idle(self) -> None:
        """Wait until CPU use is low, which means that the job workers have loaded their kernels."""
        wait_until(lambda: self.measure_cpu_utilization(0.5) < 0.1, 300)

    def measure_cpu_utilization(self, seconds: float) -> float:
        """Return the CPU use of all the group's processes over the next `seconds`, in cores."""

        def get_cpu_seconds() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in self.list_processes())

        before = get_cpu_seconds()
        time.sleep(seconds)
        return (get_cpu_seconds() - before) / seconds

    def measure_pss_megabytes(self) -> float:
        """Return the proportional set size of all the group's processes, which counts a shared page once."""
        processes = filter(is_alive, self.list_processes())
        return sum(process.memory_full_info().pss for process in processes) / 1e6

    def list_web_workers(self) -> list[psutil.Process]:
        """Return the processes that listen on the port, excluding the gunicorn master."""
        listening = [process for process in self.list_processes() if self._is_listening(process)]
        parents = {process.ppid() for process in listening}
        return [process for process in listening if process.pid not in parents]

    def _is_listening(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return any(c.status == "LISTEN" and c.laddr.port == self.port for c in process.net_connections())
        return False

    def _is_ready(self) -> bool:
        assert self.popen.poll() is None, self.log_path.read_text()
        with suppress(httpx.TransportError):
            return self.http.get(self.ready_path).is_success
        return False


def make_wsgi_service(
    directory: Path, workers: int = 2, prefix: Sequence[str] = (), **settings: Any
) -> Service:
    """Return the plain WSGI app under gunicorn, as documented, without a job worker."""
    port = find_free_port()
    options = ["--bind", f"127.0.0.1:{port}", "--workers", workers, "--threads", 16, "--no-control-socket"]
    # By default gunicorn drops a connection after 2 s, just as a client that keeps it for 5 s may reuse it.
    options += ["--keep-alive", 75]
    command = [*prefix, sys.executable, "-m", "gunicorn", *options, "qdepot.app:create_app()"]
    return Service(directory, command, port=port, **settings)


@contextmanager
def run_temporary_service(**settings: Any) -> Iterator[Service]:
    """Run `qdepot serve` on a temporary SQLite database."""
    with tempfile.TemporaryDirectory() as directory, Service(Path(directory), **settings) as service:
        yield service


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
