"""Passes a simulator's log to qdepot, and a trained table back to the simulator."""

import io

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.wide.simulator import Columns, IntArray, Policy, Simulator, WideLog, count_rows
from qdepot.data.columns import encode_labels, encode_numbers
from qdepot.data.transitions import MISSING, CategoricalColumn, Transitions
from qdepot.policy.qtable import QTable
from qdepot.spaces.tree import RawColumn


def build_transitions(simulator: Simulator, log: WideLog) -> Transitions:
    """Return the rows as an upload of `format_csv` would give them. The propensities are left out."""
    row_count, is_one_step = len(log.actions), simulator.max_steps == 1
    columns = [_encode_column(np.append(log.states[name], log.next_states[name])) for name in log.states]
    return Transitions(
        state_names=tuple(log.states),
        state=tuple(CategoricalColumn(c.labels, c.codes[:row_count]) for c in columns),
        action=encode_numbers(log.actions),
        reward=log.rewards.astype(float),
        next_state=None
        if is_one_step
        else tuple(CategoricalColumn(c.labels, c.codes[row_count:]) for c in columns),
        terminated=log.terminated,
        episode=None if is_one_step else log.episode_ids.astype(np.int32),
        one_step=is_one_step,
    )


def format_csv(simulator: Simulator, log: WideLog) -> bytes:
    """Return the features, `action` and `reward`, and for several steps `episode` and `terminated`."""
    columns = log.states | {"action": np.array(simulator.action_names)[log.actions], "reward": log.rewards}
    if simulator.max_steps > 1:
        columns |= {"episode": log.episode_ids, "terminated": log.terminated}
    file = io.BytesIO()
    csv.write_csv(
        pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()}), file
    )
    return file.getvalue()


def make_tree_policy(table: QTable) -> Policy:
    """`table` is a tree version that was trained on `build_transitions`."""
    tree, actions = table.states.tree, np.array(table.action_labels)[table.policy]

    def select_actions(states: Columns) -> IntArray:
        values = list(states.values())
        columns = {index: _make_raw_column(values[index]) for index in tree.split_features}
        return actions[tree.encode_columns(columns, count_rows(states))]

    return select_actions


def _encode_column(values: np.ndarray) -> CategoricalColumn:
    if values.dtype.kind == "U":
        return encode_labels([label or None for label in values.tolist()])
    is_null = np.isnan(values := values.astype(float))
    present, codes = encode_numbers(values[~is_null]), np.full(len(values), MISSING, np.int32)
    codes[~is_null] = present.codes
    return CategoricalColumn(present.labels, codes)


def _make_raw_column(values: np.ndarray) -> RawColumn:
    if values.dtype.kind != "U":
        return RawColumn(values.astype(float))
    encoded = pa.array(values).dictionary_encode()
    return RawColumn(encoded.indices.to_numpy(), encoded.dictionary.to_pylist())
