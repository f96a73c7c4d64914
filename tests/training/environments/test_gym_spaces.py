import numpy as np
import pytest

from qdepot.errors import Invalid
from tests.support.reference_evaluation import get_served_action
from tests.support.simulators.gym_spaces import SPACES

EACH_LEARNER = pytest.mark.parametrize(
    "algorithm", [None, "q_learning", "double_q", "sarsa", "expected_sarsa"]
)
pytestmark = pytest.mark.usefixtures("short_evaluation")


@pytest.mark.parametrize("space", SPACES)
def test_multi_feature_states_and_actions_round_trip(train, space):
    result = train("Echo-v0", env_args={"space": space}, steps=400)
    table = result.table
    assert [table.action_labels[column] for column in table.policy] == table.states.decode()
    assert result.report.mean_return == 1


@EACH_LEARNER
def test_spaces_with_a_nonzero_start_are_offset(train, algorithm):
    table = train("Offset-v0", algorithm=algorithm, steps=3000).table
    assert [table.action_labels[get_served_action(table, state)] for state in range(-3, 1)] == [1] * 4


def test_mixed_binned_and_discrete_state_is_served_from_raw_values(train):
    table = train("Thermostat-v0", bins={"temperature": [10, 18, 25]}, steps=500).table
    get_action = lambda home, degrees: get_served_action(table, {"home": home, "temperature": degrees})  # noqa: E731
    assert [get_action(True, degrees) for degrees in (-1e9, 17.9, 18, 25, 1e9)] == [1, 1, 0, 0, 0]
    assert get_action(0, 12) == 0
    assert table.action_names == ("off", "heat")


def test_integer_box_can_be_binned(train):
    table = train("Echo-v0", env_args={"space": "integer_box"}, bins=[[0], []], steps=100).table
    assert table.states.shape == (2, 1)


def test_named_bins_override_only_their_defaults(train):
    assert train("CartPole-v1", bins={"position": []}, steps=100).table.states.shape == (1, 6, 12, 12)


@EACH_LEARNER
@pytest.mark.parametrize("env", ["Masked-v0", "MaskedByMethod-v0"])
def test_mask_applies_to_selection_td_target_and_table(train, env, algorithm):
    table = train(env, algorithm=algorithm, gamma=0.5, steps=2000).table
    assert table.q == pytest.approx(np.array([[-1.5, -1.5], [-1, np.nan]]), abs=1e-3, nan_ok=True)
    assert table.legal.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("algorithm", [None, "q_learning"])
def test_varying_mask_selects_the_best_legal_action(train, algorithm):
    result = train("ShiftingMask-v0", algorithm=algorithm, steps=500)
    assert result.table.q[0] == pytest.approx([0, 1, 2])
    assert result.report.mean_return == pytest.approx(5 / 3, abs=4 * result.report.mean_return_error)


def test_multi_feature_action_is_masked_per_feature(train):
    table = train("MaskedFeatures-v0", steps=50).table
    assert table.action_labels[table.policy[0]] == [1, 1]


@pytest.mark.parametrize("algorithm", [None, "sarsa"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "reward of nan"),
        ("state", r"observation array\(\[10\]\), which is outside its space"),
        ("nan", r"observation array\(\[nan\]\)"),
        ("old_api", "terminated, truncated, info"),
        ("mask", "must have 2 elements"),
        ("actions", "continuous actions"),
        ("text", "Text spaces are not supported"),
    ],
)
def test_faulty_simulator_fails_with_the_cause(train, fault, message, algorithm):
    bins = [[5]] if fault == "nan" else None
    with pytest.raises(Invalid, match=message):
        train("Faulty-v0", env_args={"fault": fault}, bins=bins, algorithm=algorithm)


def test_continuous_state_without_bins_names_the_missing_features(train):
    with pytest.raises(Invalid, match=r"requires bins.*\(temperature\)"):
        train("Thermostat-v0")
