import pytest

from qdepot.catalogue.catalogue import Catalogue
from qdepot.errors import Invalid
from qdepot.policy.selection import select_action
from qdepot.schemas.training import TrainRequest
from qdepot.training.environment import train_on_environment
from qdepot.training.types import TrainingInput
from tests.support.csv_training import MODEL_HEADER, run_gate, train_on_csv

HARVEST_MODEL = ["small,harvest,1,1,small", "small,grow,1,0,large", "large,harvest,1,5,small"]


def get_decision(result, state, steps_left=None):
    decision = select_action(result.table.select_stage(steps_left), state)
    return decision["action"], decision["value"]


def test_the_action_depends_on_the_steps_left():
    result = train_on_csv(MODEL_HEADER, HARVEST_MODEL, horizon=2, start_states=["small"])

    assert get_decision(result, "small") == ("grow", 5)
    assert get_decision(result, "small", 1) == ("harvest", 1)
    assert (result.report.value, result.report.optimal_value, result.report.mean_return) == (5, 5, 5)


def test_gamma_discounts_the_value_but_not_the_mean_return():
    report = train_on_csv(MODEL_HEADER, HARVEST_MODEL, horizon=2, gamma=0.5, start_states=["small"]).report

    assert (report.value, report.mean_return) == (2.5, 5)


def test_a_horizon_beats_the_stationary_policy_within_an_environments_step_limit():
    result = train_on_environment(
        TrainingInput(TrainRequest(env="FrozenLake-v1", horizon=100), 0), Catalogue()
    )

    assert result.report.mean_return == pytest.approx(0.7442, abs=1e-4)  # The stationary optimum has 0.7402.


def test_the_gate_compares_over_the_horizon_and_protects_steps_left():
    stationary = train_on_csv(MODEL_HEADER, HARVEST_MODEL)
    short, long = (train_on_csv(MODEL_HEADER, HARVEST_MODEL, horizon=horizon) for horizon in (3, 5))

    assert "does better" in run_gate(short, stationary.table).reason
    assert run_gate(long, short.table).promote
    for candidate in (short, stationary):
        decision = run_gate(candidate, long.table)
        assert not decision.promote and "steps_left of up to 5" in decision.reason


def test_a_table_past_the_cell_limit_names_the_longest_horizon():
    lines = [f"{state},go,1,1,{(state + 1) % 200}" for state in range(200)]
    with pytest.raises(Invalid, match="horizon of at most 50,000"):
        train_on_csv(MODEL_HEADER, lines, horizon=100_000)
