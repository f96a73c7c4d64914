"""Runs the application under gunicorn with uvicorn workers, on an already bound socket."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from typing import Any, ClassVar

import uvicorn
from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from uvicorn_worker import UvicornWorker

from qdepot.processes import stop_with_parent
from qdepot.server.http_protocol import FastPathProtocol
from qdepot.server.wsgi_adapter import WsgiAdapter

# The time that a web worker has to exit, after `shutdown_seconds` for its requests.
EXIT_SECONDS = 2
# Longer than the 60 s for which load balancers commonly reuse a connection.
_KEEP_ALIVE_SECONDS = 75


def run_web_server(app: Flask, listener: socket.socket, worker_count: int, shutdown_seconds: int) -> None:
    settings = {
        "bind": f"fd://{listener.detach()}",
        "workers": worker_count,
        "worker_class": _Worker,
        "logger_class": _Logger,
        "keepalive": _KEEP_ALIVE_SECONDS,
        "graceful_timeout": shutdown_seconds + EXIT_SECONDS,
        "control_socket_disable": True,
    }
    _GunicornApplication(app, settings).run()


class _GunicornApplication(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: Flask, settings: dict[str, Any]) -> None:
        self._app = app
        self._settings = settings
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._settings.items():
            self.cfg.set(name, value)

    def load(self) -> WsgiAdapter:
        return WsgiAdapter(self._app)


class _Logger(Logger):  # type: ignore[misc]
    def setup(self, cfg: object) -> None:
        """Use the root logger's handlers, so that gunicorn and uvicorn also log JSON."""
        self.error_log.handlers = logging.getLogger().handlers
        self.error_log.setLevel(logging.WARNING)


class _Worker(UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "http": FastPathProtocol,
        "loop": "uvloop",
        "ws": "none",
        "lifespan": "off",
        "access_log": False,
        # Clients control the forwarded headers, so these must not replace the peer address.
        "proxy_headers": False,
        "server_header": False,
        "date_header": False,
    }

    async def _serve(self) -> None:
        stop_with_parent()
        # A busy Flask thread then holds the GIL from the event loop for 1 ms instead of 5 ms.
        sys.setswitchinterval(0.001)
        gc.freeze()
        self.config.app = self.wsgi
        self.config.timeout_graceful_shutdown = self.cfg.graceful_timeout - EXIT_SECONDS
        self.wsgi.context.start_threads()
        self._install_sigquit_handler()
        # uvicorn re-raises the signal after shutdown, which gunicorn would log as a worker crash.
        signal.signal(signal.SIGINT, lambda *_: None)
        await _Server(self.config).serve(self.sockets)


class _Server(uvicorn.Server):
    async def main_loop(self) -> None:
        """Tick twice a second: uvicorn's ten ticks a second are much of an idle service's CPU time."""
        while not await self.on_tick(0):
            await asyncio.sleep(0.5)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        adapter: WsgiAdapter = self.config.app  # type: ignore[assignment]
        adapter.context.job_long_poller.close()
        await super().shutdown(sockets)
