"""The data behind the visualizations, the state list, the policy diff and the file preview."""

import io
from itertools import product

import gymnasium
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qdepot.dashboard.label_order import sort_labels
from qdepot.dashboard.policy_diff import compare_on_rows, compare_policies
from qdepot.dashboard.state_list import list_states
from qdepot.dashboard.visualization import build_visualization
from qdepot.errors import Invalid
from qdepot.policy.qtable import QTable
from qdepot.policy.selection import select_action
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import BinnedFeature, CategoricalFeature, IntegerFeature
from qdepot.spaces.labels import get_label_sort_key
from qdepot.spaces.regions import Split
from qdepot.spaces.tree_features import RawNumericFeature
from tests.support.api import assert_status
from tests.support.trees import make_tree_table, sample_states, sample_tree_table

NAN = np.nan
PAGE = slice(0, 15)
MOVES = ("up", "down", "left", "right")


def make_table(features, actions=("a", "b"), q=None, members=None, **metadata):
    empty_table = QTable.create_empty(
        Encoder(tuple(features), members), Encoder((CategoricalFeature(list(actions)),)), **metadata
    )
    return empty_table.with_q_values(
        np.random.default_rng(0).random(empty_table.q.shape) if q is None else np.array(q, float)
    )


def make_labelled_table(actions, **rows):
    return make_table([CategoricalFeature(list(rows))], actions, list(rows.values()))


@pytest.mark.parametrize(
    ("features", "actions", "kind"),
    [
        ([IntegerFeature(30)], (0, 5, 10), "curve"),
        ([BinnedFeature([-1.5, 0, 1e-7])], (0, 1), "curve"),
        ([CategoricalFeature([9, 2.5, 2**62])], (0, 1), "curve"),
        ([IntegerFeature(500)], "ab", "map"),
        ([CategoricalFeature(["a,b", "[x", '{"y"', "007"])], (0, 1), "map"),
        ([CategoricalFeature(["a,b", 3]), BinnedFeature([0.5, 2])], "ab", "map"),
        ([IntegerFeature(2, name="flag"), IntegerFeature(70, start=-3), IntegerFeature(90)], "ab", "map"),
        ([CategoricalFeature([f"s{n}" for n in range(100)])], "ab", "none"),
        ([IntegerFeature(5)] * 3, "ab", "none"),
        ([IntegerFeature(2)] * 4, "ab", "none"),
    ],
)
def test_displayed_actions_and_values_match_action_selection(features, actions, kind):
    table = make_table(features, actions)
    visualization = build_visualization(table, None)
    assert visualization["kind"] == kind
    assert orjson.dumps(visualization)
    for cell in [
        *visualization.get("cells", ()),
        *visualization["example"],
        *list_states(table, PAGE)["items"],
    ]:
        decision = select_action(table, cell["features"])
        assert (str(decision["action"]), decision["value"]) == (cell["action"], cell["value"])


def test_a_small_third_feature_becomes_panels_and_unused_values_are_omitted():
    q = np.full((32, 11, 2, 2), NAN)
    q[4:22, 1:] = [0, 1]
    features = [
        IntegerFeature(32, name="sum"),
        IntegerFeature(11, name="card"),
        IntegerFeature(2, name="ace"),
    ]
    visualization = build_visualization(make_table(features, q=q.reshape(-1, 2)), None)
    panels, rows, columns = (axis["ticks"] for axis in visualization["axes"])
    assert panels == ["ace 0", "ace 1"]
    assert (rows[0], rows[-1], columns[0], columns[-1]) == ("4", "21", "1", "10")
    assert all(
        ",".join(c["features"]) == f"{c['at'][1] + 4},{c['at'][2] + 1},{c['at'][0]}"
        for c in visualization["cells"]
    )


def test_a_large_grid_is_downsampled_keeps_the_goal_and_supports_zoom():
    grid = ["." * 1000] * 1000
    grid[503] = "#" * 7 + "G" + "#" * 992
    table = make_table(
        [IntegerFeature(1000), IntegerFeature(1000)], range(4), action_names=MOVES, grid=tuple(grid)
    )
    overview = build_visualization(table, None)
    assert len(overview["cells"]) == 2500
    (goal,) = (cell for cell in overview["cells"] if cell["mark"] == "G")
    assert goal["features"] == ["503", "7"]
    zoomed_cells = build_visualization(table, goal["index"])["cells"]
    assert [",".join(cell["features"]) for cell in zoomed_cells] == [
        f"{r},{c}" for r in range(493, 514) for c in range(21)
    ]
    with pytest.raises(Invalid, match="around"):
        build_visualization(table, 10**30)


def test_a_sparse_table_is_drawn_without_the_cartesian_product_of_its_features():
    diagonal = np.repeat(np.arange(100_000), 2).reshape(-1, 2)
    visualization = build_visualization(make_table([IntegerFeature(100_000)] * 2, members=diagonal), None)
    assert [cell["at"] for cell in visualization["cells"]] == [[0, index, index] for index in range(50)]


def test_an_untrained_table_has_no_visualization_and_no_rows():
    table = make_labelled_table("ab", x=[NAN, NAN])
    assert build_visualization(table, None)["kind"] == "none"
    assert list_states(table, PAGE) == {"items": [], "next": None, "total": 0}


def test_a_row_names_the_next_best_action_where_there_is_one():
    first, second = list_states(make_labelled_table("abc", x=[1, 3, 2], y=[NAN] * 3, z=[NAN, NAN, 5]), PAGE)[
        "items"
    ]
    assert (first["action"], first["second_action"], first["second_value"]) == ("b", "c", 2)
    assert (second["label"], second["second_action"]) == ("z", None)


def test_the_diff_matches_by_label_and_sorts_by_regret():
    old = make_labelled_table(
        "abc", same=[1, 0, 0], tie=[1, 0, 0], big=[1, 0, 0], withdrawn=[0, 0.5, 1], lost=[1, 0, 0]
    )
    new = make_labelled_table("ba", new=[1, 0], tie=[2, 2], big=[9, 1], same=[0, 1], withdrawn=[1, 0])
    diff = compare_policies(old, new, PAGE)
    assert [(row["label"], row["old_action"], row["action"]) for row in diff["items"]] == [
        ("withdrawn", "c", "b"),
        ("big", "a", "b"),
        ("tie", "a", "b"),
    ]
    assert [diff[name] for name in ("total", "shared", "ties", "gained", "lost")] == [3, 4, 1, 1, 1]


def test_tables_of_different_kinds_of_state_are_not_compared():
    diff = compare_policies(make_table([IntegerFeature(4)]), make_table([IntegerFeature(2)] * 2), PAGE)
    assert list(diff) == ["reason"]


@pytest.mark.parametrize("seed", range(5))
def test_the_diff_of_different_bins_finds_every_range_whose_action_changed(seed):
    def sample_table():
        edges = [sorted(rng.choice(8, 3, replace=False).tolist()) for _ in range(2)]
        features = [BinnedFeature(edges[0]), IntegerFeature(2), BinnedFeature(edges[1])]
        return make_table(features, q=rng.random((32, 2))), edges

    rng = np.random.default_rng(seed)
    (old, old_edges), (new, new_edges) = sample_table(), sample_table()
    first, last = ({-1, *a, *b} for a, b in zip(old_edges, new_edges, strict=True))
    states = list(product(first, range(2), last))
    changed = [s for s in states if select_action(old, s)["action"] != select_action(new, s)["action"]]
    diff = compare_policies(old, new, PAGE)
    assert [diff[key] for key in ("shared", "total", "gained", "lost")] == [len(states), len(changed), 0, 0]


def test_trees_are_compared_by_the_share_of_rows_whose_action_changed():
    old, new, states = sample_tree_table(0), sample_tree_table(1), sample_states(300, 0)
    changed = [s for s in states if select_action(old, s)["action"] != select_action(new, s)["action"]]
    diff = compare_on_rows(old, new, states, slice(0, 300))
    shares = [item["share"] for item in diff["items"]]
    assert diff["changed_rows"] == len(changed) > 0
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(len(changed) / 300)


def test_a_tree_that_splits_a_bin_is_compared_with_it_on_both_sides():
    features = (RawNumericFeature((), "load", 0, 30),)
    tree = make_tree_table([Split(0, 15.0, frozenset()), None, None], [[1, 0], [0, 1]], features, ["a", "b"])
    bins = make_table([BinnedFeature([10, 20], "load")], q=[[1, 0], [1, 0], [0, 1]])
    (item,) = compare_policies(bins, tree, PAGE)["items"]
    assert (item["label"], item["old_action"], item["action"]) == ("load 15 to 20", "a", "b")


@pytest.mark.parametrize(
    "labels",
    [
        ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", ""],
        ["jan", "Feb", "sept", "December"],
        ["low", "medium", "high", "very_high"],
        ["S", "M", "L", "XL"],
        [2, 10, "mobile", "s2", "S10", "web"],
    ],
)
def test_labels_are_drawn_in_their_natural_order(labels):
    stored = sorted(labels, key=get_label_sort_key)
    assert [stored[index] for index in sort_labels(stored)] == labels


def test_the_taxi_map_matches_gymnasium():
    env = gymnasium.make("Taxi-v4").unwrapped
    names = ("south", "north", "east", "west", "pickup", "dropoff")
    for cell in build_visualization(make_table([IntegerFeature(500)], range(6), action_names=names), None)[
        "cells"
    ]:
        state, (_, row, column) = int(cell["features"][0]), cell["at"]
        assert tuple(env.decode(state)) == (row, column, cell["passenger"], cell["destination"])
        assert cell["has_east_wall"] == (column < 4 and env.P[state][names.index("east")][0][1] == state)
        assert (cell["stop"] is not None) == ((row, column) in env.locs)


@pytest.mark.parametrize("file_format", ["csv", "jsonl", "json", "parquet"])
def test_the_preview_has_the_first_rows_as_text(service, file_format):
    records = [{"a b": f"x{n}", "n": n or None} for n in range(6)]
    pq.write_table(pa.Table.from_pylist(records), parquet := io.BytesIO())
    content = {
        "csv": "Exported today\na b;n\n" + "".join(f"x{n};{n or ''}\n" for n in range(6)),
        "jsonl": b"\n".join(map(orjson.dumps, records)),
        "json": orjson.dumps(records),
        "parquet": parquet.getvalue(),
    }[file_format]
    assert assert_status(service.http.post("/dashboard/preview", content=content))["columns"] == [
        {"name": "a b", "values": ["x0", "x1", "x2", "x3"]},
        {"name": "n", "values": ["", "1", "2", "3"]},
    ]
