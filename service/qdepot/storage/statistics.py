"""SQL for the reward statistics of online loops: one vector of sums for each key."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, bindparam, delete, insert, select

from qdepot.storage.database import Transaction
from qdepot.storage.schema import reward_statistics

Sums = NDArray[np.float64]


class StatisticsKey(NamedTuple):
    start: int
    """The period, in epoch seconds."""
    seconds: int
    arm: str
    version: int
    allocation: str


_KEY_COLUMNS = [reward_statistics.c[name] for name in StatisticsKey._fields]


def read_sums(tx: Transaction, loop_id: int, *conditions: ColumnElement[bool]) -> dict[StatisticsKey, Sums]:
    statement = select(reward_statistics.c.sums, *_KEY_COLUMNS).filter_by(loop=loop_id).where(*conditions)
    return {StatisticsKey(*key): np.frombuffer(zlib.decompress(data)) for data, *key in tx.execute(statement)}


def add_sums(tx: Transaction, loop_id: int, increments: Mapping[StatisticsKey, Sums]) -> None:
    """It reads and then writes, so `tx` must be exclusive."""
    if not increments:
        return
    stored = read_sums(tx, loop_id, reward_statistics.c.start.in_({key.start for key in increments}))
    if replaced := [key._asdict() for key in increments if key in stored]:
        matches_key = (column == bindparam(column.name) for column in _KEY_COLUMNS)
        tx.execute(delete(reward_statistics).filter_by(loop=loop_id).where(*matches_key), replaced)
    rows = [
        {"loop": loop_id, **key._asdict(), "sums": zlib.compress((sums + stored.get(key, 0)).tobytes(), 1)}
        for key, sums in increments.items()
    ]
    tx.execute(insert(reward_statistics), rows)


def pop_sums(
    tx: Transaction, loop_id: int, max_seconds: int, period_count: int, now: float
) -> dict[StatisticsKey, Sums]:
    """Delete and return the periods shorter than `max_seconds` that are over `period_count` periods old."""
    start, seconds = reward_statistics.c.start, reward_statistics.c.seconds
    condition = (seconds < max_seconds) & (start + seconds * period_count < int(now))
    if sums := read_sums(tx, loop_id, condition):
        tx.execute(delete(reward_statistics).filter_by(loop=loop_id).where(condition))
    return sums
