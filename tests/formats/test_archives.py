"""Datasets from workbooks and from pymdptoolbox's arrays, and the reuse of the parser subprocess."""

import io

import numpy as np
import psutil
import pytest

from tests.support.uploads import capture_error, make_workbook, parse_columns

FOREST_P = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
FOREST_R = np.array([[0, 0], [0, 1], [4, 2]])
WORKBOOK = make_workbook([["Log"], ["state", "action", "reward", "next_state"], ["007", 2, 1.25, "a,b"]])


def save_arrays(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def list_parser_processes():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "qdepot.formats.subprocess_main" in child.cmdline()]


def test_the_forest_example_has_its_published_values(service, name):
    service.http.put(f"/datasets/{name}", content=save_arrays(P=FOREST_P, R=FOREST_R)).raise_for_status()
    service.train_policy(dataset=name, policy=name, gamma=0.9)
    response = service.http.post(f"/policy/{name}/actions", json={"states": [0, 1, 2]}).json()
    assert response["actions"] == [0, 0, 0]
    assert response["values"] == pytest.approx([26.244, 29.484, 33.484], abs=1e-4)


@pytest.mark.parametrize("shape", [(3,), (3, 2), (2, 3, 3)])
def test_each_shape_of_rewards_is_indexed_as_in_pymdptoolbox(shape):
    rewards = np.random.default_rng(0).normal(size=shape)
    rows = parse_columns(save_arrays(P=FOREST_P.astype(np.float32), R=rewards))
    state, action, next_state = rows["state"], rows["action"], rows["next_state"]
    index = {1: (state,), 2: (state, action), 3: (action, state, next_state)}[len(shape)]
    assert rows["reward"] == rewards[index].tolist()
    assert rows["probability"] == pytest.approx(FOREST_P[action, state, next_state]) and len(state) == 9


def test_a_reward_of_negative_infinity_leaves_the_action_out():
    rows = parse_columns(save_arrays(P=FOREST_P, R=[[0, -np.inf], [0, 1], [4, 2]]))
    assert {action for state, action in zip(rows["state"], rows["action"], strict=True) if not state} == {0}


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"P": FOREST_P.swapaxes(0, 1), "R": FOREST_R}, "(actions, states, states)"),
        ({"P": FOREST_P, "R": FOREST_R.T}, "R has the shape (2, 3)"),
        ({"P": FOREST_P / 2, "R": FOREST_R}, "For action 0 in state 0, the probabilities in P sum to 0.5"),
        ({"P": FOREST_P, "R": [0, np.nan, 0]}, "in state 1, R has a reward that is NaN"),
        ({"q": FOREST_R}, "not the arrays P and R"),
    ],
)
def test_invalid_arrays_are_named(arrays, cause):
    assert cause in capture_error(parse_columns, save_arrays(**arrays)).detail


def test_a_workbook_keeps_text_and_numbers_apart():
    rows = parse_columns(WORKBOOK, decimal="comma")
    assert [rows[name] for name in ("state", "action", "reward", "next_state")] == [
        ["007"],
        [2],
        [1.25],
        ["a,b"],
    ]


def test_the_parser_process_is_reused_within_its_limits_and_replaced_if_it_exits():
    parse_columns(WORKBOOK), parse_columns(WORKBOOK)
    [process] = list_parser_processes()
    assert "no visible worksheet" in capture_error(parse_columns, make_workbook([])).detail
    assert list_parser_processes() == [process]
    assert (
        process.rlimit(psutil.RLIMIT_DATA)[0] == 2**31 and 900 <= process.rlimit(psutil.RLIMIT_CPU)[0] < 1800
    )
    process.kill()
    process.wait()
    assert parse_columns(WORKBOOK)["reward"] == [1.25]
