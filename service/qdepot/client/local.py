"""A downloaded version, which selects actions in-process with the same code as the service."""

import math
from collections.abc import Iterable

import orjson

from qdepot.client import serialization
from qdepot.errors import Invalid
from qdepot.policy.batch_selection import select_actions
from qdepot.policy.selection import GREEDY, SelectionOptions, parse_allowed_actions, select_action
from qdepot.policy.serialization import deserialize_table
from qdepot.schemas.actions import Decision, Decisions


class LocalPolicy:
    """Picklable, so that it can be passed to other processes."""

    def __init__(self, policy: str, version: int, serialized_table: bytes) -> None:
        self.policy = policy
        self.version = version
        self.table = deserialize_table(serialized_table)
        self.table.prepare()
        self._serialized_table = serialized_table

    def action(
        self,
        state: object,
        *,
        allowed: Iterable[object] | None = None,
        explain: bool = False,
        epsilon: float | None = None,
        steps_left: int | None = None,
    ) -> Decision:
        """See `Client.action`."""
        raw_state = state if type(state) is int else serialization.encode_state(state)
        decision = select_action(
            self.table.select_stage(steps_left), raw_state, self._build_options(allowed, explain, epsilon)
        )
        return Decision(policy=self.policy, version=self.version, **decision)

    def actions(
        self,
        states: Iterable[object],
        *,
        allowed: Iterable[object] | None = None,
        explain: bool = False,
        epsilon: float | None = None,
        steps_left: int | Iterable[int | None] | None = None,
        allowed_by_state: Iterable[Iterable[object] | None] | None = None,
    ) -> Decisions:
        """See `Client.actions`."""
        json_states = orjson.loads(serialization.encode_json(serialization.to_state_list(states)))
        options = self._build_options(allowed, explain, epsilon)
        by_state = serialization.to_steps_left(steps_left), serialization.to_allowed_lists(allowed_by_state)
        decisions = select_actions(self.table, json_states, options, *by_state)
        decisions["values"] = [None if math.isnan(value) else value for value in decisions["values"].tolist()]
        return serialization.parse_decisions({"policy": self.policy, "version": self.version} | decisions)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.policy, self.version, self._serialized_table)

    def __repr__(self) -> str:
        return f"<LocalPolicy {self.policy} version {self.version}>"

    def _build_options(self, allowed: object, explain: bool, epsilon: float | None) -> SelectionOptions:
        if allowed is None and epsilon is None and not explain:
            return GREEDY
        if epsilon is not None and not 0 <= epsilon <= 1:
            raise Invalid(f"epsilon should be from 0 to 1; it is {epsilon}.")
        allowed_actions = parse_allowed_actions(self.table, serialization.encode_allowed_actions(allowed))
        return SelectionOptions(allowed_actions, explain, epsilon)
