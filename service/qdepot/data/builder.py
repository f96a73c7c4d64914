"""Encodes rows that the service itself produced, such as joined online decisions, without parsing text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qdepot import limits
from qdepot.data.actions import list_actions
from qdepot.data.codec import encode_chunks
from qdepot.data.columns import encode_labels
from qdepot.data.transitions import CategoricalColumn, Transitions
from qdepot.errors import InvalidRows
from qdepot.schemas.datasets import DatasetSchema
from qdepot.spaces.labels import EMPTY_LABEL

_Names = Sequence[str | None]
_Numbers = Sequence[float | None] | None


def encode_memory_rows(
    existing_schema: DatasetSchema | None,
    *,
    state_names: _Names,
    states: Sequence[Any],
    actions: Sequence[Any],
    rewards: Sequence[float],
    next_states: Sequence[Any] | None = None,
    terminated: Sequence[bool] | None = None,
    propensities: _Numbers = None,
    times: _Numbers = None,
    episodes: Sequence[Any] | None = None,
    steps: _Numbers = None,
    action_names: _Names = (None,),
) -> tuple[DatasetSchema, list[bytes]]:
    """Return the schema and the chunks of an append to a log of any layout, or of a new log.

    States and actions are canonical, as `Encoder.encode` returns them. A row whose next state is None is
    `terminated` by default, and otherwise truncated. Without `steps`, an episode's rows must be in order.
    Raise InvalidRows if the rows do not match `existing_schema`.
    """
    reward = np.array(rewards, np.float64)
    if not (np.abs(reward) <= limits.LOG_REWARD_MAGNITUDE).all():
        raise InvalidRows(f"A reward must be a number of magnitude at most {limits.LOG_REWARD_MAGNITUDE:g}.")
    next_states = [None] * len(reward) if next_states is None else next_states
    has_next_state = np.array([state is not None for state in next_states])
    is_terminated = ~has_next_state if terminated is None else np.array(terminated, bool)
    is_truncated = ~has_next_state & ~is_terminated
    empty_state = EMPTY_LABEL if len(state_names) == 1 else [EMPTY_LABEL] * len(state_names)
    is_empty = np.array([state == empty_state for state in next_states])
    action = encode_labels([tuple(action) if isinstance(action, list) else action for action in actions])
    episode = None if episodes is None else encode_labels(episodes)
    rows = Transitions(
        state_names=tuple(state_names),
        state=_encode_states(states, len(state_names)),
        action=action,
        action_names=tuple(action_names),
        reward=reward,
        next_state=_encode_states(next_states, len(state_names)) if has_next_state.any() else None,
        is_next_state_empty=is_empty if is_empty.any() else None,
        terminated=is_terminated,
        truncated=is_truncated if is_truncated.any() else None,
        propensity=None if propensities is None else np.array(propensities, np.float64),
        time=None if times is None else np.array(times, np.float64),
        episode=episode.codes if episode else None,
        episode_labels=episode.labels if episode else None,
        step=None if steps is None else np.array(steps, np.float64),
    )
    schema = DatasetSchema(
        kind="log",
        state_names=list(state_names),
        action_names=list(action_names),
        order=existing_schema.order if existing_schema else "next_state",
        numeric_features=existing_schema.numeric_features if existing_schema else [],
        actions=list_actions(action, limits.ACTIONS_LISTED),
        lists_all_actions=len(action.labels) <= limits.ACTIONS_LISTED,
    )
    return existing_schema.merge_schema(schema) if existing_schema else schema, list(encode_chunks(rows))


def _encode_states(states: Sequence[Any], feature_count: int) -> tuple[CategoricalColumn, ...]:
    nulls = [None] * feature_count
    columns = [states] if feature_count == 1 else zip(*(state or nulls for state in states), strict=True)
    return tuple(encode_labels([None if x == EMPTY_LABEL else x for x in column]) for column in columns)
