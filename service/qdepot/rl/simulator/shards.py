"""Runs shards of a simulation in forked processes, so that one job can use several cores.

The number of shards depends only on the amount of work, and every shard starts from the parent's state.
The results are therefore the same for any number of cores.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from qdepot.errors import QdepotError
from qdepot.processes import stop_with_parent
from qdepot.rl.simulator.protocol import Simulator
from qdepot.rl.simulator.rollouts import ProgressCallback

Result = TypeVar("Result")

_MIN_STEPS_BY_SHARD_COUNT = {4: 100_000, 2: 8000}
"""With fewer steps, forking takes longer than it saves."""
_POLL_SECONDS = 0.05


def choose_shard_count(simulator: Simulator, steps: int) -> int:
    """Return the number of shards for `steps` steps. 1 means this process, as with a vector simulator."""
    counts = (count for count, min_steps in _MIN_STEPS_BY_SHARD_COUNT.items() if steps >= min_steps)
    return max(counts, default=1) if simulator.is_fork_safe and not simulator.vector else 1


def run_shards(run_shard: Callable[[int], Result], count: int, on_progress: ProgressCallback) -> list[Result]:
    """Return `run_shard(index)` for each index below `count`. Its side effects stay in the child process.

    `run_shard` must not report progress, since a child shares the parent's database connections.
    """
    context, readers = multiprocessing.get_context("fork"), []
    with ExitStack() as stack:
        for index in range(count):
            reader, writer = context.Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            with writer:
                process = context.Process(target=_send_result, args=(run_shard, index, writer, os.getpid()))
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        return [_receive_result(reader, on_progress) for reader in readers]


def _send_result(
    run_shard: Callable[[int], object], index: int, writer: "Connection[Any, Any]", parent_pid: int
) -> None:
    stop_with_parent(signal.SIGKILL, parent_pid)
    try:
        writer.send(run_shard(index))
    except QdepotError as error:
        writer.send(error)
    except Exception as error:  # A simulator's own exception may not be picklable.
        writer.send(RuntimeError(f"The simulator raised {type(error).__name__}: {error}"))


def _receive_result(reader: "Connection[Any, Any]", on_progress: ProgressCallback) -> Any:
    on_progress()
    while not reader.poll(_POLL_SECONDS):
        on_progress()
    try:
        result = reader.recv()
    except EOFError:
        raise RuntimeError("A forked simulator process exited without a result.") from None
    if isinstance(result, Exception):
        raise result
    return result
