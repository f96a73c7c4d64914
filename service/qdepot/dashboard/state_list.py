"""A paginated list of the states that have an action."""

from typing import Any

import numpy as np

from qdepot.dashboard.labels import describe_states, format_action
from qdepot.policy.qtable import QTable
from qdepot.spaces.features import ABSENT


def list_states(table: QTable, page: slice) -> dict[str, Any]:
    trained_states = np.flatnonzero(table.policy != ABSENT)
    rows = trained_states[page]
    items = [
        item | _describe_q_row(table, row)
        for item, row in zip(describe_states(table, rows), rows, strict=True)
    ]
    return make_page(items, page, len(trained_states))


def make_page(items: list[dict[str, Any]], page: slice, total: int) -> dict[str, Any]:
    """Wrap `items` in the API's pagination envelope."""
    return {"items": items, "next": str(page.stop) if page.stop < total else None, "total": total}


def _describe_q_row(table: QTable, row: int) -> dict[str, Any]:
    greedy_action = table.policy[row]
    q_values = table.q[row].copy()
    q_values[greedy_action] = np.nan
    runner_up = ABSENT if np.isnan(q_values).all() else int(np.nanargmax(q_values))
    return {
        "visits": int(table.visits[row, greedy_action]),
        "second_action": format_action(table, runner_up),
        "second_value": float(q_values[runner_up]),
    }
