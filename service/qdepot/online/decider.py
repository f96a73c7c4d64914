"""Makes decisions for one revision of a loop: assigns the arm, draws the action and builds the record."""

import random
import time
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import orjson

from qdepot.errors import Invalid
from qdepot.online.records import Allocation
from qdepot.online.selection import ArmSelector
from qdepot.online.spaces import LoopSpaces
from qdepot.policy.qtable import QTable
from qdepot.serving.canary import draw_canary_or_main, hash_to_fraction
from qdepot.storage.decisions import NewDecision
from qdepot.storage.routes import LoopRoute

LoopTables = tuple[QTable | None, QTable | None, QTable | None]
"""The tables of `LoopRoute.refs`: live, canary and newest."""
Draw = tuple[NewDecision, Sequence[Any]]
"""A decision's row, and the fields of its `DecisionDetails`."""

# The time column identifies a decision's row, so the decisions of one process are this far apart at least.
_TIME_RESOLUTION = 1e-6


class Decider:
    def __init__(self, route: LoopRoute, tables: LoopTables) -> None:
        self.route, loop, config = route, route.loop, route.loop.config
        live, canary, newest = tables
        self._spaces = spaces = LoopSpaces(config, loop.action_names, live)
        self._live = ArmSelector(spaces, config, live, newest, route.newest_supersedes_live)
        self._canary = ArmSelector(spaces, config, canary, None, False)
        self._live_version, self._canary_version, self._newest_version = (
            ref.version if ref else 0 for ref in route.refs
        )
        self._split = route.live if route.live and route.live.canary else None
        self._allocation = Allocation.from_route(route).serialize()
        self._baseline_index = spaces.find_action_index(config.baseline_action)
        self._loop_id, self._policy, self._holdout = loop.id, loop.policy, config.holdout
        self._timeout, self._default_reward = config.reward_timeout, config.default_reward
        self._last_time = 0.0
        self.max_action_bytes = max(len(orjson.dumps(action)) for action in spaces.actions)

    def draw_decision(
        self,
        tables: LoopTables,
        raw_state: object,
        raw_allowed: Sequence[object] | None,
        key: str | int | None,
        episode: str | int | None,
        raw_baseline: object,
        decision_id: str | int | None,
        steps_left: int | None,
    ) -> Draw:
        """With a `decision_id`, every draw is a hash, so that a retry agrees even if nothing was recorded."""
        spaces, (live, canary, newest) = self._spaces, tables
        key = None if key is None else str(key)
        episode = None if episode is None else str(episode)
        decision_id = None if decision_id is None else str(decision_id)
        allowed = None
        if raw_allowed:
            allowed = tuple(sorted({spaces.parse_action(raw, "allowed") for raw in raw_allowed}))
        baseline = self._baseline_index
        if raw_baseline is not None:
            baseline = spaces.parse_action(raw_baseline, "baseline_action")
        if baseline is None and self._holdout:
            raise Invalid("The loop has a holdout and no baseline_action, so each decision must give one.")

        arm = self._assign_arm(key or episode or decision_id)
        if arm == "canary":
            selector, base, newest, version = self._canary, canary, None, self._canary_version
        else:
            selector, base, version = self._live, live, self._live_version
        state, distribution = selector.get_distribution(raw_state, allowed, steps_left, base, newest)
        version = self._newest_version if distribution.uses_newest else version
        # Where the baseline action is not permitted, the holdout acts as the live arm does.
        if arm == "holdout" and baseline is not None and baseline in distribution.indices:
            action, propensity = spaces.actions[baseline], 1.0
        else:
            fraction = self._draw_fraction("action", decision_id)
            position = bisect_right(distribution.thresholds, fraction)
            action, propensity = (
                spaces.actions[distribution.indices[position]],
                distribution.probabilities[position],
            )

        now = self._last_time = max(time.time(), self._last_time + _TIME_RESOLUTION)
        # Ids that ascend with time keep inserts at the end of the index.
        decision_id = decision_id or f"{int(now * 1e6) << 64 | random.getrandbits(64):x}"
        is_unknown, timeout, default = distribution.is_unknown_state, self._timeout, self._default_reward
        details = (
            action,
            propensity,
            version,
            arm,
            now,
            state,
            key,
            self._allocation,
            is_unknown,
            timeout,
            default,
        )
        # Copied, since orjson's result keeps a buffer of several kilobytes, and a batch has many.
        encoded_details = memoryview(orjson.dumps(details)).tobytes()
        row = self._loop_id, decision_id, episode, encoded_details, now + self._timeout
        return row, details

    def _assign_arm(self, unit: str | None) -> str:
        if self._holdout and self._draw_fraction("holdout", unit) < self._holdout:
            return "holdout"
        if self._split and draw_canary_or_main(self._split, unit) is self._split.canary:
            return "canary"
        return "live"

    def _draw_fraction(self, purpose: str, unit: str | None) -> float:
        return random.random() if unit is None else hash_to_fraction(f"{self._policy}:{purpose}/{unit}")
