"""Action selection for one state, shared by the server and the client's downloaded policy."""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from qdepot.errors import (
    Invalid,
    InvalidState,
    NoAllowedAction,
    UnknownState,
    format_suggestion,
    format_value,
)
from qdepot.policy.qtable import QTable
from qdepot.policy.rules import get_rule_set
from qdepot.spaces.encoder import Value
from qdepot.spaces.features import ABSENT


class Action(NamedTuple):
    column: int
    """ABSENT for an action that is not in the table."""
    label: Value


class SelectionOptions(NamedTuple):
    allowed: Sequence[Action] | None = None
    explain: bool = False
    epsilon: float | None = None


GREEDY = SelectionOptions()


def select_action(table: QTable, raw_state: object, options: SelectionOptions = GREEDY) -> dict[str, Any]:
    """Return the fields of a `Decision` that the table determines."""
    try:
        state, row = table.states.encode(raw_state)
    except ValueError as error:
        raise InvalidState(f"{format_value(raw_state)} is not a state of this policy: {error}.") from None
    decision: dict[str, Any] = {"state": state}
    if table.states.is_extrapolated(state, row):
        decision["extrapolated"] = True
    column = table.policy.item(row) if row != ABSENT else ABSENT
    if column == ABSENT and row != ABSENT and table.terminal[row]:
        return decision | {"action": None, "value": 0.0, "terminal": True}
    is_greedy = column != ABSENT and options.allowed is None and options.epsilon is None
    if is_greedy and (
        not table.is_restricted_action.item(column)
        or table.constraints.permits(state, table.action_labels[column])
    ):
        decision["action"] = table.action_labels[column]
    else:
        column = _select_epsilon_greedy(table, row, options, decision)
    decision["value"] = _get_q_value(table, row, column)
    if table.action_names and column != ABSENT:
        decision["action_name"] = table.action_names[column]
    if options.explain:
        decision |= _explain_state(table, state, row)
    return decision


def list_permitted_actions(
    table: QTable, state: Value, row: int, allowed: Sequence[Action] | None = None
) -> list[Action]:
    """Return the actions of `allowed`, by default the table's, that are legal and satisfy the constraints.

    `state` and `row` are the result of `table.states.encode`. Raise NoAllowedAction if the constraints
    exclude every legal action. An action in the result need not have a Q-value.
    """
    actions = map(Action._make, enumerate(table.action_labels)) if allowed is None else allowed
    legal = [action for action in actions if _is_legal(table, row, action)]
    if not table.constraints:
        return legal
    permitted = [action for action in legal if table.constraints.permits(state, action.label)]
    if legal and not permitted:
        raise NoAllowedAction(
            f"No action is left in state {format_value(state)}: the version's forbid or actions exclude "
            f"{format_value([action.label for action in legal])}."
        )
    return permitted


def parse_allowed_actions(table: QTable, allowed: str | Sequence[object] | None) -> list[Action] | None:
    """Return distinct actions in column order, so that input order affects no tie or probability."""
    if allowed is None:
        return None
    raw_actions = _split_allowed(allowed) if isinstance(allowed, str) else allowed
    actions = [_parse_action(table, raw_action) for raw_action in raw_actions]
    if not actions:
        raise Invalid("allowed must name at least one action.")
    return sorted({repr(action): action for action in actions}.values(), key=lambda action: action.column)


def format_action_key(action: Value) -> str:
    return ",".join(map(str, action)) if isinstance(action, list) else str(action)


def _select_epsilon_greedy(
    table: QTable, row: int, options: SelectionOptions, decision: dict[str, Any]
) -> int:
    """Select among the allowed actions, update `decision` and return the selected column.

    P(a) = epsilon / len(candidates) + (1 - epsilon) * [a is the greedy or fallback action].
    """
    is_trained = row != ABSENT and table.policy.item(row) != ABSENT
    q = table.q[row].tolist() if is_trained else []
    state = decision["state"]
    if options.allowed is None:
        candidates = [Action(c, table.action_labels[c]) for c in range(len(q)) if not math.isnan(q[c])]
        if table.constraints:
            candidates = [action for action in candidates if table.constraints.permits(state, action.label)]
    else:
        candidates = list_permitted_actions(table, state, row, options.allowed)
    estimated = [a for a in candidates if is_trained and a.column != ABSENT and not math.isnan(q[a.column])]
    if estimated:
        greedy: Action | None = max(estimated, key=lambda action: q[action.column])
    elif is_trained and candidates and options.epsilon == 1:
        greedy = None
    else:
        greedy = _select_fallback(table, row, options, state, is_trained)
        candidates = candidates or [greedy]
        decision["fallback"] = True
    selected = greedy
    if (epsilon := options.epsilon) is not None:
        decision["explored"] = random.random() < epsilon
        if decision["explored"]:
            selected = random.choice(candidates)
        decision["probability"] = epsilon / len(candidates) + (1 - epsilon) * (selected == greedy)
    assert selected is not None
    if selected != greedy:
        decision.pop("fallback", None)
    decision["action"] = selected.label
    return selected.column


def _select_fallback(
    table: QTable, row: int, options: SelectionOptions, state: Value, is_trained: bool
) -> Action:
    fallback = None if table.fallback_action is None else _parse_action(table, table.fallback_action)
    if fallback and not (
        _is_legal(table, row, fallback) and table.constraints.permits(state, fallback.label)
    ):
        fallback = None
    if fallback and (options.allowed is None or fallback in options.allowed):
        return fallback
    # Raises if nothing is permitted. Otherwise, a state without rows is unknown, whatever the constraints.
    if table.constraints and list_permitted_actions(table, state, row) and _has_samples(table, row):
        raise NoAllowedAction(
            f"No allowed action that the version's forbid and actions permit has a Q-value in state "
            f"{format_value(state)}. Train on data that covers one, or set a permitted fallback_action."
        )
    if is_trained or fallback:
        raise NoAllowedAction(f"No allowed action has a Q-value in state {format_value(state)}.")
    raise UnknownState(
        f"The policy was never trained on state {format_value(state)}. "
        "Train on data that covers this state, or set a fallback_action that is legal in it."
    )


def _is_legal(table: QTable, row: int, action: Action) -> bool:
    if row == ABSENT:
        return True
    # An action that is not in the table is legal only in a state that masks no action.
    return bool(table.legal[row].all() if action.column == ABSENT else table.legal[row, action.column])


def _has_samples(table: QTable, row: int) -> bool:
    return row != ABSENT and bool(table.visits[row].any())


def _get_q_value(table: QTable, row: int, column: int) -> float | None:
    if row == ABSENT or column == ABSENT:
        return None
    value: float = table.q.item(row, column)
    return None if math.isnan(value) else value


def _explain_state(table: QTable, state: Value, row: int) -> dict[str, Any]:
    keys = list(map(format_action_key, table.action_labels))
    visits = table.visits[row].tolist() if row != ABSENT else [0] * len(keys)
    q_values = {key: _get_q_value(table, row, column) for column, key in enumerate(keys)}
    if table.constraints:
        labels = zip(keys, table.action_labels, strict=True)
        q_values |= {key: None for key, label in labels if not table.constraints.permits(state, label)}
    return {
        "q_values": q_values,
        "visits": dict(zip(keys, visits, strict=True)),
        **({"rule": get_rule_set(table).find_rule(state)} if table.states.is_tree else {}),
    }


def _split_allowed(text: str) -> Sequence[object]:
    if not text.startswith("["):
        return text.split(",")
    try:
        raw_actions: list[object] = orjson.loads(text)
    except orjson.JSONDecodeError:
        raise Invalid("allowed starts with '[' but is not a valid JSON array.") from None
    return raw_actions


def _parse_action(table: QTable, raw_action: object) -> Action:
    try:
        label, column = table.encode_action(raw_action)
    except ValueError as error:
        hint = format_suggestion(raw_action, table.action_names or ()) if isinstance(raw_action, str) else ""
        raise Invalid(f"In allowed, {format_value(raw_action)} is not an action: {error}.{hint}") from None
    return Action(column, label)
