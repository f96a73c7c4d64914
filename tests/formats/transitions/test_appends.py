import pytest

from qdepot.data.codec import decode_transitions
from qdepot.schemas.datasets import DatasetSchema
from tests.support.uploads import InMemoryDataset, capture_error, convert_to_lists

MAPPING = {"state": "stock,weekday", "next_state": "then,day_after", "cost": "spend"}
FLAT = {"stock": 2, "weekday": "tue", "action": 0, "spend": 5, "then": 1, "day_after": "wed"}
ROW = {"state": [2, "tue"], "action": 0, "reward": -5, "next_state": [1, "wed"]}


def make_inventory_dataset():
    return InMemoryDataset().append(
        "stock,weekday,action,spend,then,day_after,done\n3,mon,1,4,2,tue,1\n", **MAPPING
    )


@pytest.mark.parametrize("mapping", [{}, MAPPING])
@pytest.mark.parametrize(
    "body",
    [
        ROW,
        [ROW | {"terminated": False}],
        ROW | {"state": {"weekday": "tue", "stock": 2.0}, "next_state": {"stock": "1", "weekday": "wed"}},
        ROW | {"state": "2,tue"},
        {"state": [2, "tue"], "action": 0, "cost": 5, "NextState": [1, "wed"]},
        FLAT,
        "day_after,then,Spend,action,Weekday,stock\nwed,1,5,0,tue,2",
    ],
)
def test_every_row_form_appends_to_a_mapped_upload(body, mapping):
    rows = make_inventory_dataset().append(body, **mapping).rows
    assert rows.state_names == ("stock", "weekday")
    assert convert_to_lists(rows) == {
        "state": [(3, "mon"), (2, "tue")],
        "action": [1, 0],
        "reward": [-4, -5],
        "next_state": [(2, "tue"), (1, "wed")],
        "terminated": [True, False],
    }


@pytest.mark.parametrize("count", [1, 100])
def test_reordered_features_are_matched_by_name(count):
    columns = convert_to_lists(
        make_inventory_dataset()
        .append([FLAT] * count, state="Weekday,stock", next_state="day_after,then")
        .rows
    )
    assert (columns["state"][-1], columns["next_state"][-1]) == ((2, "tue"), (1, "wed"))


def test_concurrent_first_uploads_may_order_features_differently():
    states = {"a": 1, "b": 2}, {"b": 2, "a": 1}
    first, second = (
        InMemoryDataset().append(ROW | {"state": state, "next_state": state}) for state in states
    )
    stored = DatasetSchema.model_validate_json(first.schema.merge_schema(second.schema).model_dump_json())
    assert convert_to_lists(decode_transitions(stored, first.chunks + second.chunks))["state"] == [
        (1, 2),
        (1, 2),
    ]


def test_the_mapping_of_one_append_does_not_change_the_next():
    dataset = (
        make_inventory_dataset()
        .append(ROW | {"terminated": True}, terminated="")
        .append(ROW | {"terminated": True})
    )
    assert convert_to_lists(dataset.rows)["terminated"] == [True, False, True]


@pytest.mark.parametrize("count", [1, 100])
def test_missing_terminated_is_distinguished_from_false(count):
    dataset = InMemoryDataset().append([ROW] * count)
    assert dataset.rows.terminated is None and dataset.rows.terminated_missing is None
    rows = dataset.append(ROW | {"terminated": False}).rows
    assert not rows.terminated.any() and rows.terminated_missing.tolist() == [True] * count + [False]


def test_an_episode_may_span_appends():
    dataset = InMemoryDataset().append(
        "episode,step,state,action,reward\n" + "".join(f"{n},0,a,0,0\n" for n in range(99))
    )
    columns = convert_to_lists(
        dataset.append({"episode": "98", "step": 1, "state": "b", "action": 0, "reward": 1}).rows
    )
    assert columns["episode"][-1] == columns["episode"][-2] != columns["episode"][-3]
    assert columns["step"][-2:] == [0, 1]


@pytest.mark.parametrize(
    ("body", "names", "cause"),
    [
        (ROW | {"probability": 0.9}, {}, "?probability="),
        (ROW | {"state": 2}, {}, "2 values (stock, weekday)"),
        (ROW | {"state": {"stock": 2, "day": "tue"}}, {}, "exactly the keys 'stock', 'weekday'"),
        (FLAT, {"state": "then,weekday"}, "whose state has 2 features"),
        (FLAT, {"state": "stok,weekday"}, "Did you mean 'stock'?"),
        ({"episode": 1, "state": [2, "tue"], "action": 0, "reward": 0}, {}, "no next_state column"),
    ],
)
def test_rows_incompatible_with_the_schema_are_rejected(body, names, cause):
    assert cause in capture_error(make_inventory_dataset().append, body, **names).detail


def test_an_append_must_keep_the_probability_and_step_columns():
    assert (
        "Give each row a probability"
        in capture_error(InMemoryDataset().append(ROW | {"probability": 1}).append, ROW).detail
    )
    row = {"episode": 1, "state": 0, "action": 0, "reward": 0}
    assert "episode and step" in capture_error(InMemoryDataset().append(row | {"step": 0}).append, row).detail
