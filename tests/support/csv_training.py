"""Training on CSV lines, through the real upload parser."""

import io

from benchmarks.logs.reference_mdps import train_policy
from qdepot.data.codec import decode_transitions
from qdepot.formats.uploads import parse_upload
from qdepot.registry.promotion import decide_from_comparison
from qdepot.schemas.datasets import ColumnNames
from qdepot.training.gate import compare_with_live

LOG_HEADER = "state,action,reward,next_state,terminated"
UNMARKED_LOG_HEADER = "state,action,reward,next_state"
MODEL_HEADER = "state,action,probability,reward,next_state"


def parse_csv(header, lines, **names):
    body = io.BytesIO("\n".join([header, *lines]).encode())
    with parse_upload(
        body, content_type="text/csv", gzipped=False, column_names=ColumnNames(**names), existing_schema=None
    ) as read:
        return decode_transitions(read.schema, read.chunks)


def train_on_csv(header, lines, **request):
    return train_policy(parse_csv(header, lines), **request)


def get_action(result, state):
    """Return the served action, "terminal" or "unknown"."""
    table = result.table
    _, index = table.states.encode(state)
    if index >= 0 and table.policy[index] >= 0:
        return table.action_labels[table.policy[index]]
    return "terminal" if index >= 0 and table.terminal[index] else "unknown"


def get_value(result, state):
    return result.table.values[result.table.states.encode(state)[1]]


def run_gate(result, live, transitions=None):
    return decide_from_comparison(compare_with_live(result, live, transitions))
