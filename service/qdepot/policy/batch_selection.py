"""Action selection for a batch: vectorised for greedy lookups, and `select_action` for the other states."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from qdepot.errors import Invalid, TooLarge
from qdepot.limits import BATCH_CELLS, BATCH_STATES
from qdepot.policy.qtable import QTable
from qdepot.policy.selection import GREEDY, SelectionOptions, parse_allowed_actions, select_action
from qdepot.spaces.features import ABSENT, Indices

CHUNK_STATE_VALUES = 25_000
"""Encoding this many feature values holds the GIL for a few milliseconds."""

_MIN_PADDED_STATES = 200
"""A smaller batch gains little from `QTable.json_columns`, and a person may be reading it."""

StepsLeft = int | Sequence[int | None] | None
"""One value for a whole batch, or one for each state. None is the table's horizon."""
AllowedByState = Sequence[str | Sequence[object] | None] | None
"""For each state, what replaces the `allowed` of the whole batch."""


def encode_json(content: object) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def check_batch_size(state_count: int) -> None:
    if state_count > BATCH_STATES:
        raise TooLarge(f"The batch has {state_count:,} states; the limit is {BATCH_STATES:,}. Split it.")


def check_cell_count(cell_count: int) -> None:
    if cell_count > BATCH_CELLS:
        raise TooLarge(
            f"With allowed, explain or epsilon, states times actions must not exceed {BATCH_CELLS:,}; "
            f"it is {cell_count:,}. Send fewer states."
        )


def select_actions(
    table: QTable,
    states: Sequence[Any],
    options: SelectionOptions = GREEDY,
    steps_left: StepsLeft = None,
    allowed_by_state: AllowedByState = None,
    *,
    for_json: bool = False,
) -> dict[str, Any]:
    """Return the fields of `Decisions` that the table determines. `values` is an array, with NaN for null.

    With `for_json`, a field may instead be encoded already, for `encode_json`.
    """
    state_count = len(states)
    check_batch_size(state_count)
    if not isinstance(steps_left, Sequence):
        table, steps_left = table.select_stage(steps_left), ()
    elif len(steps_left) != state_count:
        raise Invalid(f"steps_left has {len(steps_left):,} items for {state_count:,} states.")
    if allowed_by_state is not None and len(allowed_by_state) != state_count:
        raise Invalid(f"allowed has {len(allowed_by_state):,} items for {state_count:,} states.")
    if options != GREEDY:
        check_cell_count(state_count * max(table.actions.size, len(options.allowed or ())))
    rows = _encode_states(table, states) if options == GREEDY else np.full(state_count, ABSENT)
    columns, values = _look_up_stages(table, rows, steps_left) if steps_left else _look_up_rows(table, rows)
    if table.constraints:  # `select_action` checks these against the raw state.
        columns[table.is_restricted_action.take(columns)] = ABSENT
    if allowed_by_state:
        columns[[allowed is not None for allowed in allowed_by_state]] = ABSENT
    remaining_indices = (columns == ABSENT).nonzero()[0].tolist()
    is_encodable = for_json and state_count >= _MIN_PADDED_STATES and not (remaining_indices or steps_left)
    if is_encodable and (encoded := table.json_columns):
        return {
            "actions": encoded[0].encode_array(columns),
            "values": encoded[1].encode_array(rows),
            "errors": [],
        }
    decisions: dict[str, Any] = {
        "actions": table.action_array.take(columns).tolist(),
        "values": values,
        "errors": [],
    }
    optional_fields = ["q_values", "visits"] * options.explain
    if options.explain and table.states.is_tree:
        optional_fields.append("rule")
    optional_fields += ["explored", "probability"] * (options.epsilon is not None)
    decisions |= {name: [None] * state_count for name in optional_fields}
    for index in remaining_indices:
        try:
            stage = table.select_stage(steps_left[index]) if steps_left else table
            allowed = parse_allowed_actions(table, allowed_by_state[index]) if allowed_by_state else None
            decision = select_action(
                stage, states[index], options._replace(allowed=allowed) if allowed else options
            )
        except Invalid as error:
            decision = {}
            decisions["errors"].append({"index": index, "code": error.code, "detail": error.detail})
        decisions["actions"][index] = decision.get("action")
        decisions["values"][index] = decision.get("value")
        for name in optional_fields:
            decisions[name][index] = decision.get(name)
        for flag in decision.keys() & {"terminal", "fallback", "extrapolated"}:
            if flag not in decisions:
                decisions[flag] = [False] * state_count
            decisions[flag][index] = True
    return decisions


def _encode_states(table: QTable, states: Sequence[Any]) -> Indices:
    if len(states) <= (size := CHUNK_STATE_VALUES // len(table.states.features)):
        return table.states.encode_batch(states)
    starts = range(0, len(states), size)
    return np.concatenate([table.states.encode_batch(states[start : start + size]) for start in starts])


def _look_up_rows(table: QTable, rows: Indices) -> tuple[Indices, NDArray[np.float64]]:
    """Return the greedy column, or ABSENT, and the value of each row."""
    columns = table.policy.take(rows)
    columns[rows == ABSENT] = ABSENT
    return columns, table.values.take(rows)


def _look_up_stages(
    table: QTable, rows: Indices, steps_left: Sequence[int | None]
) -> tuple[Indices, NDArray[np.float64]]:
    indices_by_stage = defaultdict(list)
    for index, steps in enumerate(steps_left):
        indices_by_stage[steps].append(index)
    columns, values = np.full(len(rows), ABSENT), np.full(len(rows), np.nan)
    for steps, indices in indices_by_stage.items():
        with suppress(Invalid):  # `select_actions` reports it for each of these states.
            columns[indices], values[indices] = _look_up_rows(table.select_stage(steps), rows[indices])
    return columns, values
