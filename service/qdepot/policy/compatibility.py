"""Whether one version can answer another's queries, and keeps its constraints."""

import numpy as np
import orjson

from qdepot.errors import format_value
from qdepot.policy.qtable import QTable
from qdepot.schemas.feature_names import are_names_compatible, describe_features
from qdepot.spaces.features import ABSENT

_SAMPLED_STATES = 1000


def find_unreadable_query(live: QTable, candidate: QTable) -> str | None:
    """Return a clause that says why `candidate` rejects queries that `live` answers, or None."""
    if shorter_horizon := find_shorter_horizon(live, candidate):
        return shorter_horizon
    live_names, names = ([feature.name for feature in table.states.features] for table in (live, candidate))
    if not are_names_compatible(names, live_names):
        return f"its state has {describe_features(names)}, not {describe_features(live_names)}"
    # The sample includes the first and the last state, which have the extremes of every integer range.
    sample = np.linspace(0, live.states.size - 1, min(live.states.size, _SAMPLED_STATES)).astype(np.int64)
    states, is_known = live.states.decode(sample), False
    for state in states:
        try:
            is_known |= candidate.states.encode(state)[1] != ABSENT
        except ValueError as error:
            return f"it rejects the live version's state {format_value(state)}: {error}"
    # A discretized state decodes to an arbitrary value in its cell, which a table of labels need not have.
    if not (is_known or live.states.discretizers or live.states.is_tree):
        return f"it has none of the live version's states, such as {format_value(states[0])}"
    return None


def find_shorter_horizon(live: QTable, candidate: QTable) -> str | None:
    if (candidate.horizon or 0) >= (live.horizon or 0):
        return None
    return f"it does not accept the live version's steps_left of up to {live.horizon}"


def find_dropped_constraint(live: QTable, candidate: QTable) -> str | None:
    """Return a clause that names the first constraint of `live` that `candidate` does not enforce."""
    constraints = candidate.constraints
    for rule in live.constraints.rules:
        if constraints.declares(rule.action) and not any(map(rule.is_covered_by, constraints.rules)):
            rule_json = orjson.dumps(rule.serialize()).decode()[:300]
            return f"it drops the live version's constraint {rule_json} from forbid"
    # A request that lists its `actions` changes them explicitly.
    if live.constraints.actions is not None and constraints.actions is None:
        added = [action for action in candidate.action_labels if not live.constraints.declares(action)]
        if added:
            return f"it drops the live version's constraint actions, and so could serve {format_value(added)}"
    return None
