"""Bounds a batch by the response that it would produce, before any action is selected."""

from qdepot import limits
from qdepot.errors import TooLarge
from qdepot.policy.batch_selection import check_batch_size, check_cell_count
from qdepot.policy.qtable import QTable
from qdepot.policy.rules import get_rule_set
from qdepot.policy.selection import parse_allowed_actions
from qdepot.schemas.actions import ChoiceQuery

# A float64 in JSON, with its separator.
_NUMBER_BYTES = 25


def estimate_response_bytes(table: QTable, state_count: int, query: ChoiceQuery) -> int:
    """Return about the largest size of the response, without `errors`, whose messages are bounded."""
    max_label_bytes, total_label_bytes = table.action_label_bytes
    # An allowed or fallback action need not be in the table.
    other_bytes = len(str(table.fallback_action)), min(len(query.allowed or ""), limits.LABEL_CHARACTERS)
    state_bytes = max(max_label_bytes, *other_bytes) + _NUMBER_BYTES
    if query.explain:
        state_bytes += 2 * total_label_bytes + (_NUMBER_BYTES + 5) * table.actions.size
        state_bytes += get_rule_set(table).max_rule_bytes if table.states.is_tree else 0
    return state_count * state_bytes


def check_batch_limits(table: QTable, state_count: int, query: ChoiceQuery) -> int:
    """Raise TooLarge if the batch exceeds a limit, or else return the estimated size of its response."""
    check_batch_size(state_count)
    if not query.is_plain:
        allowed_actions = parse_allowed_actions(table, query.allowed) or ()
        check_cell_count(state_count * max(table.actions.size, len(allowed_actions)))
        if table.actions.size > limits.OPTION_ACTIONS:
            raise TooLarge(
                f"allowed, explain and epsilon need a table of at most {limits.OPTION_ACTIONS:,} actions."
            )
    check_response_size(state_count, size := estimate_response_bytes(table, state_count, query))
    return size


def check_response_size(state_count: int, size: int) -> None:
    if size > limits.BATCH_RESPONSE_BYTES:
        max_count = limits.BATCH_RESPONSE_BYTES * state_count // size
        raise TooLarge(
            f"The response could take {size // limits.MIB:,} MiB; the limit is "
            f"{limits.BATCH_RESPONSE_BYTES // limits.MIB} MiB. Send at most {max_count:,} states at a time."
        )
