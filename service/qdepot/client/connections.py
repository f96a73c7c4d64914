"""The service's base URL, and one urllib3 connection pool for each process."""

import os
import queue
import re
import ssl
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPSConnection

from qdepot.errors import Invalid, format_value

_HOST_PATTERN = re.compile(r"[\w.:%-]+")
_get_ssl_context = cache(ssl.create_default_context)


class Endpoint:
    """Thread-safe and fork-safe. Proxy environment variables are ignored."""

    def __init__(self, url: str) -> None:
        if "@" in url:
            raise Invalid("The service URL must not contain a user or password. Pass the API key separately.")
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            self._host = (parts.hostname or "").encode("idna").decode()
            self._is_https = parts.scheme == "https"
            self._port = parts.port or (443 if self._is_https else 80)
            self.path_prefix = quote(parts.path.rstrip("/"), safe="/%")
            is_valid = parts.scheme in ("http", "https") and _HOST_PATTERN.fullmatch(self._host)
        except ValueError:
            is_valid = False
        if not is_valid or parts.query:
            raise Invalid(f"{format_value(url)} is not a valid service URL, such as http://127.0.0.1:8000.")
        self.url = f"{parts.scheme}://{parts.netloc}{self.path_prefix}"
        self._pool_by_pid: dict[int, HTTPConnectionPool] = {}

    def get_pool(self) -> HTTPConnectionPool:
        """Return this process's pool. A forked child must not use its parent's sockets."""
        if (pool := self._pool_by_pid.get(os.getpid())) is None:
            if self._is_https:
                pool = _HttpsPool(self._host, self._port, ssl_context=_get_ssl_context())
            else:
                pool = _HttpPool(self._host, self._port)
            self._pool_by_pid = {os.getpid(): pool}
        return pool

    def close(self) -> None:
        pools, self._pool_by_pid = self._pool_by_pid, {}
        for pool in pools.values():
            pool.close()


class _LockFreeLifoQueue:
    """Unbounded. `queue.LifoQueue` would deadlock a child that was forked while a thread held its mutex."""

    def __init__(self, _maxsize: int) -> None:
        self.queue: deque[object] = deque()

    def put(self, connection: object, block: bool = False) -> None:
        self.queue.append(connection)

    def get(self, block: bool = False, timeout: float | None = None) -> object:
        try:
            return self.queue.pop()
        except IndexError:
            raise queue.Empty from None


class _HttpsConnection(HTTPSConnection):
    def request(self, *args: Any, **kwargs: Any) -> None:
        # The service may reject an upload and disconnect mid-body. urllib3 reads that response only over TCP.
        with suppress(ssl.SSLEOFError):
            super().request(*args, **kwargs)


class _HttpPool(HTTPConnectionPool):
    QueueCls: Any = _LockFreeLifoQueue


class _HttpsPool(HTTPSConnectionPool):
    QueueCls: Any = _LockFreeLifoQueue
    ConnectionCls = _HttpsConnection
