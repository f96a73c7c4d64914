"""Plays simulated traffic against a running loop."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.wide.simulator import Columns, drop_latent_columns
from qdepot import Client
from qdepot.schemas.online import OnlineDecisions
from tests.support.service import wait_until


def to_states(columns: Columns) -> list[tuple[Any, ...]]:
    """Convert columns to JSON states. The client sends NaN as null."""
    return list(zip(*(values.tolist() for values in drop_latent_columns(columns).values()), strict=True))


def to_action_indices(batch: OnlineDecisions, action_names: Sequence[str]) -> np.ndarray:
    assert batch.recorded and not batch.errors, batch.errors[:1]
    return np.array([action_names.index(action) for action in batch.actions])


def send_rewards(
    client: Client, policy: str, ids: Sequence[str], rewards: np.ndarray, terminated: Any = True
) -> None:
    columns = (
        ids,
        rewards.astype(float).tolist(),
        np.broadcast_to(terminated, len(rewards)).tolist(),
    )
    items = [
        {"decision_id": id, "reward": reward, "terminated": end}
        for id, reward, end in zip(*columns, strict=True)
    ]
    assert client.rewards(policy, items).accepted == len(items)


def wait_for_loop(client: Client, policy: str) -> None:
    """Wait for the join and the retraining, which real traffic would not outrun."""
    wait_until(lambda: not client.results(policy).pending, 600)
    while (job := next(client.jobs(policy=policy), None)) and not job.finished:
        client.wait(job)


def iterate_batches(total: int, minimum: int = 50, growth: float = 0.1) -> Iterator[slice]:
    """Yield batches that match a retraining schedule, by default the loop's, so that each starts one job."""
    start = 0
    while start < total:
        stop = min(total, start + max(minimum, math.ceil(start * growth) + 1))
        yield slice(start, stop)
        start = stop
