"""The additive statistics of a set of decisions, and the periods for which they are stored.

Units (a key, else an episode, else a decision) are hashed into CLUSTER_COUNT clusters. The variation between
clusters gives standard errors that allow for correlation within a unit, with no state for each unit.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from qdepot.online.records import DecisionDetails, JoinedState
from qdepot.storage.decisions import StoredDecision
from qdepot.storage.statistics import StatisticsKey, Sums

CLUSTER_COUNT = 128
# The stored layout of a vector of sums.
SQUARED_REWARDS, PROCESSED, REWARDED, UNKNOWN_STATES, OPEN_EPISODES, TERMINATED_EPISODES = range(6)
REWARDS, DECISIONS, EPISODES = (slice(6 + i * CLUSTER_COUNT, 6 + (i + 1) * CLUSTER_COUNT) for i in range(3))
SUM_COUNT = EPISODES.stop

PERIOD_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, 24 * 3600)
PERIODS_PER_LEVEL = 120
"""Periods of each length but the last are merged into the next length once they are this many periods old."""
ANY_VERSION = -1
"""The version of the longest periods, so that their number does not grow with the versions."""

Key = TypeVar("Key")


class SumsBuilder:
    def __init__(self, now: float) -> None:
        self._now = now
        self._lists: defaultdict[StatisticsKey, list[float]] = defaultdict(lambda: [0.0] * SUM_COUNT)
        self._by_second: dict[tuple[int, str, int, str], list[float]] = {}

    def add_decision(
        self, record: StoredDecision, details: DecisionDetails, joined: JoinedState, sign: int = 1
    ) -> None:
        """A `sign` of -1 removes what an earlier call added."""
        second = int(details.time), details.arm, details.version, details.allocation
        if (sums := self._by_second.get(second)) is None:
            key = assign_period(StatisticsKey(second[0], 1, *second[1:]), self._now)
            sums = self._by_second[second] = self._lists[key]
        cluster = zlib.crc32((details.key or record.episode or record.id).encode()) % CLUSTER_COUNT
        sums[PROCESSED] += sign
        sums[REWARDED] += sign * joined.is_rewarded
        sums[UNKNOWN_STATES] += sign * details.is_unknown_state
        if record.episode is not None:
            sums[OPEN_EPISODES] += sign * (joined.starts_episode - joined.ends_episode)
            sums[TERMINATED_EPISODES] += sign * joined.terminated
        if record.episode is not None or joined.reward is not None:
            sums[EPISODES.start + cluster] += sign * joined.starts_episode
        if joined.reward is not None:
            sums[SQUARED_REWARDS] += sign * joined.reward**2
            sums[REWARDS.start + cluster] += sign * joined.reward
            sums[DECISIONS.start + cluster] += sign

    def build_sums(self) -> dict[StatisticsKey, Sums]:
        return {key: np.array(sums) for key, sums in self._lists.items()}


def assign_period(key: StatisticsKey, now: float) -> StatisticsKey:
    """Return the key of the period that holds `key` at its present age."""
    fitting = (s for s in PERIOD_SECONDS if s >= key.seconds and now - key.start <= s * PERIODS_PER_LEVEL)
    seconds = next(fitting, PERIOD_SECONDS[-1])
    version = ANY_VERSION if seconds == PERIOD_SECONDS[-1] else key.version
    return key._replace(start=key.start - key.start % seconds, seconds=seconds, version=version)


def sum_by_key(items: Iterable[tuple[Key, Sums]]) -> dict[Key, Sums]:
    totals: dict[Key, Sums] = {}
    for key, sums in items:
        totals[key] = totals[key] + sums if key in totals else sums
    return totals
