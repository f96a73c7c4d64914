"""Sends pandas and polars objects with the client. `test_clients.py` runs it where they are installed."""

import sys

import numpy as np
import pandas as pd
import polars as pl

import qdepot

STOCK = {"low": "order", "high": "wait"}
GRID = {(0, 0): "order", (0, 1): "wait", (1, 0): "order"}
Q = {"wait": [0.1, 0.7], "order": [0.9, 0.2]}


def list_tables():
    """Return each table with the expected action by state."""
    by_label = pd.DataFrame(Q, index=[*STOCK])
    grid = pd.DataFrame({"x": [0, 0, 1], "y": [0, 1, 0], "wait": [0.1, 0.7, 0.3], "order": [0.9, 0.2, 0.4]})
    by_grid, long = grid.set_index(["x", "y"]), by_label.rename_axis(index="stock", columns="action").stack()
    return [
        (by_label, STOCK),
        (by_label.reset_index(names="state"), STOCK),
        (by_label.astype("float32"), STOCK),
        (by_label.assign(best_action=by_label.idxmax(axis=1), value=by_label.max(axis=1)), STOCK),
        (by_label.idxmax(axis=1), STOCK),
        (long, STOCK),
        (long.reset_index(name="q"), STOCK),
        (by_label.to_dict("index"), STOCK),
        (pd.DataFrame(Q), {0: "order", 1: "wait"}),
        (pd.DataFrame(np.array([[0.1, 0.9], [0.7, 0.2]])), {0: 1, 1: 0}),
        (pd.DataFrame(Q, index=pd.Index([0.25, 0.5], name="wear")), {0.25: "order", 0.5: "wait"}),
        (pd.DataFrame({"wait": [-np.inf, -1], "order": pd.array([-5, None], "Int64")}, [*STOCK]), STOCK),
        (pd.Series([2, 0], index=[10, 20]), {10: 2, 20: 0}),
        (grid, GRID),
        (by_grid, GRID),
        (by_grid.rename_axis([None, None]), GRID),
        (by_grid.idxmax(axis=1), GRID),
        (pl.DataFrame({"state": [10, 20], **Q}), {10: "order", 20: "wait"}),
    ]


def check_tables(client: qdepot.Client, policy: str) -> None:
    for table, expected in list_tables():
        version = client.import_table(policy, table).version
        assert client.actions(policy, [*expected], version=version).actions == [*expected.values()], table


def check_rows(client: qdepot.Client, name: str) -> None:
    rows = {"state": [0, 0], "action": ["jump", "go"], "reward": [-np.inf, 1], "probability": [1, 1]}
    rows |= {"next_state": [1, None], "terminated": [True, True]}
    for frame in (pd.DataFrame(rows), pd.DataFrame(rows).convert_dtypes(), pl.DataFrame(rows, strict=False)):
        assert client.upload(name, frame).rows == 2
    client.train(dataset=name, policy=name)
    assert client.action(name, 0).action == "go"


if __name__ == "__main__":
    check_tables(qdepot.Client(sys.argv[1]), sys.argv[2])
    check_rows(qdepot.Client(sys.argv[1]), f"{sys.argv[2]}-rows")
