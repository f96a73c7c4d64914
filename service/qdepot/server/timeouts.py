"""Aborts a connection whose client has stopped sending or reading."""

import asyncio
from collections.abc import Callable

_CHECKS_PER_STALL = 4
# A request body that grows by less than this within `stall_seconds` has stalled.
_MIN_PROGRESS_BYTES = 1024


class ConnectionTimeout:
    """Checks periodically, so that a request sets no timer. The protocol updates the public attributes."""

    def __init__(
        self,
        transport: asyncio.Transport,
        stall_seconds: float,
        idle_seconds: float,
        is_processing: Callable[[], bool],
    ) -> None:
        self.is_mid_request = True
        self.received_bytes = 0
        self.stalled_checks = 0
        self._transport = transport
        self._is_processing = is_processing
        self._check_interval = stall_seconds / _CHECKS_PER_STALL
        self._max_idle_checks = idle_seconds / self._check_interval
        self._unsent_bytes = 0
        self._schedule_check()

    def stop(self) -> None:
        self._timer.cancel()

    def _schedule_check(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._check_interval, self._check_progress)

    def _check_progress(self) -> None:
        unsent_bytes = self._transport.get_write_buffer_size()
        is_server_busy = self._is_processing() and not unsent_bytes
        if is_server_busy or self.received_bytes >= _MIN_PROGRESS_BYTES or unsent_bytes != self._unsent_bytes:
            self.stalled_checks = self.received_bytes = 0
        else:
            self.stalled_checks += 1
        self._unsent_bytes = unsent_bytes
        max_checks = _CHECKS_PER_STALL if self.is_mid_request or unsent_bytes else self._max_idle_checks
        if self.stalled_checks > max_checks:
            self._transport.abort()
        else:
            self._schedule_check()
