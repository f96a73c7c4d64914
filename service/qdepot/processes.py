"""Start-up and shutdown helpers for the service's long-lived processes."""

import gc
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8


def stop_with_parent(stop_signal: signal.Signals = signal.SIGTERM, parent_pid: int | None = None) -> None:
    """Signal this process when its parent exits. Pass `parent_pid` if it may have exited already."""
    parent_pid = parent_pid or os.getppid()

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os.kill(os.getpid(), stop_signal)

    threading.Thread(target=poll_parent, name="parent-watch", daemon=True).start()


@contextmanager
def freeze_imported_objects() -> Iterator[None]:
    """Exclude the objects created by imports in this block from garbage collection, permanently."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """A subprocess started in this block inherits the mask, and so outlasts a signal to the whole group."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def use_one_malloc_arena() -> None:
    """In glibc each thread has its own by default, so the next request would not reuse freed memory."""
    import ctypes  # The command line imports this module, and must start fast.

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
