"""`qdepot serve` and `qdepot worker`: starts the child processes, restarts them and stops them together."""

import logging
import multiprocessing
import shutil
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from qdepot import logs
from qdepot.api.authorization import Authorizer
from qdepot.api.peers import is_loopback
from qdepot.app import create_app
from qdepot.catalogue.catalogue import Catalogue
from qdepot.errors import Invalid
from qdepot.processes import stop_with_parent
from qdepot.server import web_server
from qdepot.settings import Settings
from qdepot.storage.database import Database
from qdepot.storage.ipc import get_shared_directory
from qdepot.storage.migrate import migrate_database
from qdepot.worker import main as worker

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_RESTART_DELAY_SECONDS = 1


def run_service(settings: Settings) -> None:
    with _open_listener(settings) as listener:
        # This process has bound the address, so any files in the directory are from an earlier run.
        metrics_directory = get_shared_directory(f"metrics {listener.getsockname()}")
        shutil.rmtree(metrics_directory)
        app = create_app(settings, metrics_directory)
        web_arguments = (app, listener, settings.web_workers, settings.shutdown_seconds)
        targets = {"web": partial(web_server.run_web_server, *web_arguments)}
        if settings.job_workers:
            targets["worker"] = partial(_run_forked_worker, listener, settings)
        print(_format_banner(settings), flush=True)
        processes = _supervise_processes(targets)
        # New connections must be refused, and not left in the backlog until the requests in flight finish.
        listener.close()
        _stop_processes(processes, settings.shutdown_seconds + web_server.EXIT_SECONDS + 2)
        shutil.rmtree(metrics_directory, ignore_errors=True)


def run_worker(settings: Settings) -> None:
    if not settings.job_workers:
        raise Invalid("A worker needs --job-workers of 1 or more.")
    logs.configure_logging()
    Catalogue(settings.env_modules)  # Fail at start-up if one of `env_modules` cannot be imported.
    migrate_database(Database(settings.database_url))
    worker.run_job_worker(settings)


def _run_forked_worker(listener: socket.socket, settings: Settings) -> None:
    listener.close()
    worker.run_job_worker(settings)


def _open_listener(settings: Settings) -> socket.socket:
    if not settings.admin_keys and not is_loopback(settings.host):
        raise Invalid(f"Set QDEPOT_ADMIN_KEYS before serving on the non-loopback address {settings.host}.")
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise Invalid(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}.") from None


def _format_banner(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    address = f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}"
    curl = 'curl -H "Authorization: Bearer $QDEPOT_KEY"' if Authorizer(settings).uses_keys else "curl"
    return (
        f"qdepot is at http://{address} (API docs at /docs). Try:\n\n"
        f"""  {curl} -d '{{"env":"Taxi-v4","policy":"taxi"}}' '{address}/train?wait=60'\n"""
        f"  {curl} '{address}/policy/taxi/action?state=328'\n"
    )


def _supervise_processes(targets: dict[str, partial[None]]) -> list[BaseProcess]:
    """Start the processes, restart those that exit, and return them at a stop signal."""
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)
    processes = {name: _start_process(name, target) for name, target in targets.items()}
    while wakeup_reader not in wait([wakeup_reader], timeout=0.5):
        for name, process in processes.items():
            if not process.is_alive():
                log.error("The %s process exited with code %s, and is restarted.", name, process.exitcode)
                processes[name] = _start_process(name, targets[name])
                wait([wakeup_reader], timeout=_RESTART_DELAY_SECONDS)
    signal.set_wakeup_fd(-1)
    return list(processes.values())


def _stop_processes(processes: list[BaseProcess], timeout_seconds: float) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + timeout_seconds
    for process in processes:
        while process.is_alive() and time.monotonic() < deadline:
            time.sleep(0.02)
        process.kill()


def _start_process(name: str, target: Callable[[], None]) -> BaseProcess:
    def run_child() -> None:
        signal.set_wakeup_fd(-1)
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)
        stop_with_parent()
        target()

    # Forked, so that the children share the imported libraries.
    process = multiprocessing.get_context("fork").Process(target=run_child, name=name)
    process.start()
    return process
