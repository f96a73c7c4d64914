"""A Q-table with its state and action encoders: everything that serving needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot import limits
from qdepot.errors import Invalid, format_value
from qdepot.policy.constraints import Constraints, parse_rules
from qdepot.policy.json_column import JsonColumn
from qdepot.policy.tree_constraints import compute_leaf_mask
from qdepot.spaces.encoder import Encoder, Value
from qdepot.spaces.features import ABSENT, Indices
from qdepot.spaces.tree_encoder import TreeEncoder

MAX_ENCODED_ITEMS = 10_000
_MAX_PADDED_BYTES = 24


class LeafStatistics(NamedTuple):
    """What the training log showed in each leaf of a tree."""

    row_counts: NDArray[np.int64]
    advantages: NDArray[np.float64]
    """Over the behaviour policy, with shape (n_leaves, n_actions). NaN for an unlogged action."""
    advantage_errors: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class QTable:
    """The policy is the first argmax of each row of `q`, so the Q-values alone determine it."""

    states: Encoder
    actions: Encoder
    q: NDArray[np.float64]
    """Shape (n_states, n_actions), like `visits` and `legal`. NaN for an illegal or unvisited action."""
    visits: NDArray[np.integer[Any]]
    legal: NDArray[np.bool_]
    """The action mask: False only where an action is known to be illegal."""
    terminal: NDArray[np.bool_]
    """The mask of terminal states, with shape (n_states,)."""
    action_names: tuple[str, ...] | None = None
    fallback_action: Value | None = None
    grid: tuple[str, ...] | None = None
    """The Gridworld map, if the states are its cells in row-major order."""
    constraints: Constraints = Constraints()  # noqa: RUF009
    """They hold on the raw state, so they can override the argmax. See `selection.list_permitted_actions`."""
    later_q: NDArray[np.float64] | None = None
    """With a horizon, the Q-values for 1 to `horizon - 1` steps left, stacked. `q` is for `horizon` steps."""
    leaf_statistics: LeafStatistics | None = None
    posterior: NDArray[np.float64] | None = None
    """For Thompson sampling: each Q-value's posterior mean and standard deviation, or NaN, stacked."""

    @classmethod
    def create_empty(cls, states: Encoder, actions: Encoder, **fields: Any) -> Self:
        """Return a table whose Q-values are all NaN. `fields` override the defaults."""
        check_table_size(states.size, actions.size)
        shape = (states.size, actions.size)
        defaults: dict[str, Any] = {
            "q": np.broadcast_to(np.nan, shape),
            "visits": np.broadcast_to(np.uint8(0), shape),
            "legal": np.broadcast_to(True, shape),
            "terminal": np.zeros(states.size, bool),
        }
        return cls(states, actions, **defaults | fields)

    def with_q_values(
        self,
        q: NDArray[np.float64],
        visits: NDArray[np.integer[Any]] | None = None,
        policy: NDArray[np.integer[Any]] | None = None,
    ) -> Self:
        """Return a copy with these Q-values, lowered where necessary so that `policy` is the argmax."""
        if np.isinf(q).any():
            raise Invalid("Q-values overflowed float64. Scale the rewards down or lower gamma.")
        q = np.where(self.legal, q, np.nan)
        if policy is not None:
            rows = np.flatnonzero((policy != ABSENT) & (policy != _find_greedy_actions(q)))
            selected_q = q[rows, policy[rows]]
            q[rows] = np.minimum(q[rows], np.nextafter(selected_q, -np.inf)[:, None])
            q[rows, policy[rows]] = selected_q
        return replace(self, q=q, visits=self.visits if visits is None else visits)

    def encode_action(self, raw_action: object) -> tuple[Value, int]:
        """Return the label and column of an action given by label or by one of `action_names`."""
        if self.action_names and isinstance(raw_action, str) and raw_action in self.action_names:
            column = self.action_names.index(raw_action)
            return self.action_labels[column], column
        return self.actions.encode(raw_action)

    def with_fallback(self, raw_action: object) -> Self:
        if raw_action is None:
            return self
        try:
            action, _ = self.encode_action(raw_action)
        except ValueError as error:
            raise Invalid(f"fallback_action {format_value(raw_action)} is not an action: {error}.") from None
        return replace(self, fallback_action=action)

    def with_rules(self, rules: Iterable[Mapping[str, Any]]) -> Self:
        """Return a copy with these `forbid` rules, each in the form of `schemas.constraints.ForbidRule`."""
        parsed = parse_rules(rules, self.states.features, self._parse_action_label)
        return replace(self, constraints=replace(self.constraints, rules=parsed))

    def with_declared_actions(self, raw_actions: Iterable[object]) -> Self:
        """Return a copy that serves no action other than `raw_actions`."""
        try:
            actions = tuple(map(self._parse_action_label, raw_actions))
        except ValueError as error:
            raise Invalid(f"In actions, {error}") from None
        return replace(self, constraints=replace(self.constraints, actions=actions))

    def with_stages(self, stage_q: NDArray[np.float64]) -> Self:
        """Return a finite-horizon copy. `stage_q[k - 1]` holds the Q-values for k steps left."""
        return replace(self, q=stage_q[-1], later_q=stage_q[:-1])

    @property
    def horizon(self) -> int | None:
        return None if self.later_q is None else len(self.later_q) + 1

    def select_stage(self, steps_left: int | None) -> "QTable":
        """Return the table whose `q` is for `steps_left` remaining decisions, by default `horizon`."""
        if steps_left is None or steps_left == self.horizon:
            return self
        if self.later_q is None:
            raise Invalid("This version has no horizon. Omit steps_left, or train with horizon.")
        if steps_left not in range(1, len(self.later_q) + 1):
            raise Invalid(
                f"steps_left must be from 1 to the horizon, {self.horizon}; it is {format_value(steps_left)}."
            )
        if steps_left not in self._stages:
            stage = self.with_stages(self.later_q[: int(steps_left)])
            for name in ("action_labels", "action_array", "is_restricted_action"):  # Shared by all stages.
                vars(stage)[name] = getattr(self, name)
            self._stages[steps_left] = stage
        return self._stages[steps_left]

    @cached_property
    def permitted(self) -> NDArray[np.bool_]:
        """The mask of `constraints`, with the shape of `q`, for planning and evaluation."""
        if not self.constraints:
            return np.broadcast_to(True, self.q.shape)
        if isinstance(self.states, TreeEncoder):
            return compute_leaf_mask(self.constraints, self.states, self.action_labels)
        return self.constraints.compute_mask(self.states, self.action_labels)

    @cached_property
    def is_restricted_action(self) -> NDArray[np.bool_]:
        """Whether `constraints` can exclude each action, with shape (n_actions,)."""
        return np.fromiter(map(self.constraints.restricts, self.action_labels), bool)

    @cached_property
    def policy(self) -> Indices:
        """The greedy action's column for each state, or ABSENT."""
        return _find_greedy_actions(self.q)

    @property
    def fallback_index(self) -> int:
        """The index of `fallback_action`, or ABSENT if it is unset or not one of this table's actions."""
        labels = self.action_labels
        return labels.index(self.fallback_action) if self.fallback_action in labels else ABSENT

    @property
    def fallback_policy(self) -> Indices:
        """For each state, `fallback_index` if `constraints` permit it there, and otherwise ABSENT."""
        return np.where(self.permitted[:, index := self.fallback_index], index, ABSENT)

    @property
    def policy_with_fallback(self) -> Indices:
        """The policy that evaluation follows: `policy`, with `fallback_policy` where it is ABSENT."""
        return self._add_fallback(self.policy)

    def compute_stage_policies(self, horizon: int) -> Indices:
        """Return `policy_with_fallback` for 1 to `horizon` steps left, with shape (horizon, n_states).

        With more steps left than the table has stages for, the policy is that of `q`.
        """
        policies = np.tile(self.policy_with_fallback, (horizon, 1))
        if self.later_q is not None:
            later_q = self.later_q[:horizon]
            policies[: len(later_q)] = self._add_fallback(_find_greedy_actions(later_q))
        return policies

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """The state values V(s) = max_a Q(s, a), or NaN."""
        return self.q[np.arange(len(self.q)), self.policy]

    @cached_property
    def action_labels(self) -> list[Value]:
        return self.actions.decode()

    @cached_property
    def action_array(self) -> NDArray[np.object_]:
        return np.fromiter(self.action_labels, object, self.actions.size)

    @cached_property
    def action_label_bytes(self) -> tuple[int, int]:
        """The largest and the total size of the action labels in JSON."""
        sizes = [len(orjson.dumps(label)) for label in self.action_labels]
        return max(sizes), sum(sizes)

    @cached_property
    def json_columns(self) -> tuple[JsonColumn, JsonColumn] | None:
        """`action_labels` and `values`, unless encoding would be slow or padding wasteful."""
        is_small = sum(self.q.shape) <= MAX_ENCODED_ITEMS and self.action_label_bytes[0] <= _MAX_PADDED_BYTES
        return (JsonColumn(self.action_labels), JsonColumn(self.values.tolist())) if is_small else None

    def prepare(self) -> None:
        """Compute the cached properties and lookup tables, so that the first query does not."""
        _ = self.values, self.action_array, self.action_label_bytes, self.is_restricted_action
        self.states.encode(self.states.decode(np.zeros(1, int))[0])

    @property
    def trained_states(self) -> int:
        return int(np.count_nonzero((self.policy != ABSENT) | self.terminal))

    def align_to(self, other: "QTable") -> "QTable":
        """Return this table's policy, values and visits in the indices of the compatible `other`."""
        rows = other.states.map_indices_to(self.states)
        columns = other.actions.map_indices_to(self.actions)
        cells = np.ix_(rows, columns)
        is_shared = (rows != ABSENT)[:, None] & (columns != ABSENT)
        policy = np.append(self.actions.map_indices_to(other.actions), ABSENT)[self.policy[rows]]
        target = replace(other, fallback_action=self.fallback_action, constraints=self.constraints)
        has_value = is_shared & other.legal & target.permitted
        q = np.where(has_value, self.q[cells], np.nan)
        policy[np.isnan(q[np.arange(len(q)), policy])] = ABSENT
        aligned = target.with_q_values(q, np.where(is_shared, self.visits[cells], 0), policy)
        later_q = (
            None if self.later_q is None else np.where(has_value, self.later_q[:, cells[0], cells[1]], np.nan)
        )
        return replace(aligned, later_q=later_q)

    def is_compatible_with(self, other: "QTable") -> bool:
        """Return whether both tables have compatible state features and action features."""
        return self.states.is_compatible_with(other.states) and self.actions.is_compatible_with(other.actions)

    @cached_property
    def _stages(self) -> dict[int, "QTable"]:
        return {}

    def _add_fallback(self, policy: Indices) -> Indices:
        return (
            policy
            if self.fallback_action is None
            else np.where(policy == ABSENT, self.fallback_policy, policy)
        )

    def _parse_action_label(self, raw_action: object) -> Value:
        try:
            return self.encode_action(raw_action)[0]
        except ValueError as error:
            raise ValueError(f"{format_value(raw_action)} is not an action: {error}.") from None


def check_table_size(n_states: int, n_actions: int, horizon: int = 1) -> None:
    if n_actions > limits.TABLE_ACTIONS:
        raise Invalid(f"A table of {n_actions:,} actions exceeds the limit of {limits.TABLE_ACTIONS:,}.")
    if n_states * n_actions > limits.TABLE_CELLS:
        raise Invalid(
            f"A table of {n_states:,} states and {n_actions:,} actions exceeds the limit of "
            f"{limits.TABLE_CELLS:,} cells. Use coarser bins or fewer state features."
        )
    if n_states * n_actions * horizon > limits.TABLE_CELLS:
        raise Invalid(
            f"A table of {n_states:,} states and {n_actions:,} actions for each of {horizon:,} steps exceeds "
            f"the limit of {limits.TABLE_CELLS:,} cells. Use a horizon of at most "
            f"{limits.TABLE_CELLS // (n_states * n_actions):,}, or fewer states."
        )


def _find_greedy_actions(q: NDArray[np.float64]) -> Indices:
    """Return the first argmax of each row, ignoring NaN, or ABSENT for an all-NaN row."""
    is_nan = np.isnan(q)
    return np.where(is_nan.all(axis=-1), ABSENT, np.where(is_nan, -np.inf, q).argmax(axis=-1))
