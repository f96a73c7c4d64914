import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks import quality
from tests.support import mdps, reference_evaluation


@pytest.mark.parametrize(
    ("env", "arguments", "value", "mean_return"),
    [*mdps.TOY_TEXT_VALUES, ("Gridworld-v0", {}, -4.900995, -5)],
)
def test_extracted_models_have_the_reference_values(train, env, arguments, value, mean_return):
    report = train(env, env_args=arguments, algorithm="value_iteration").report
    assert report.value == pytest.approx(value, abs=1e-6)
    assert report.mean_return == pytest.approx(mean_return, abs=1e-4)
    assert report.trained_states == report.states


@pytest.mark.parametrize("name", quality.KNOWN_MODELS)
def test_defaults_are_within_one_percent_of_the_optimum(name):
    result, _ = quality.run_timed_training(7, **quality.KNOWN_MODELS[name](7))
    assert result.report.algorithm == "q_learning"
    assert quality.compute_relative_regret(result) <= 0.01


def test_served_policy_takes_the_shortest_path_through_a_long_maze(train):
    rows, length = reference_evaluation.generate_maze(40, seed=7)
    result = train("Gridworld-v0", env_args={"map": rows})
    assert length > 1000
    assert (
        reference_evaluation.run_episode(result.table, gymnasium.make("Gridworld-v0", map=rows), 0)[0]
        == 1 - length
    )
    assert result.report.mean_return == 1 - length


def test_sarsa_avoids_the_cliff_and_q_learning_follows_its_edge():
    assert quality.find_cliff_path_row("sarsa", 0) in (0, 1)
    assert quality.find_cliff_path_row("q_learning", 0) == 2


def test_constant_hyperparameters_learn_three_states_and_gridworld(train):
    hyperparameters = {"alpha": 0.1, "epsilon": 0.1, "episodes": 1000}
    assert list(train("ThreeStates-v0", gamma=0.9, **hyperparameters).table.policy[:2]) == [2, 2]
    assert train("ThreeStates-v0", gamma=0.9).table.q[:2] == pytest.approx(np.array([[-1, -1, 0]] * 2))
    assert train("Gridworld-v0", **hyperparameters).table.values[0] == pytest.approx(-4.901, abs=1e-3)


def test_taxi_table_has_action_names_and_the_action_mask(train):
    table = train("Taxi-v4", fallback_action=2).table
    assert table.action_names[table.policy[328]] == "north" and table.fallback_action == 2
    assert list(table.legal[328]) == list(gymnasium.make("Taxi-v4").unwrapped.action_mask(328))
    assert np.isnan(table.q[~table.legal]).all()


def test_step_limit_changes_the_return_but_not_the_value(train):
    report = train("Gridworld-v0", max_episode_steps=3).report
    assert (report.value, report.mean_return) == pytest.approx((-4.900995, -3))


def test_maps_are_stored_in_gridworld_letters(train):
    assert train("Pond-v0").table.grid == ("S.", "XG")
    assert train("CliffWalking-v1").table.grid[3] == "SXXXXXXXXXXG"
    assert train("Gridworld-v0", env_args={"map": ["S#", ".G"]}).table.grid == ("S#", ".G")


@pytest.mark.parametrize("env_id", ["ThreeStates-v0", "Gridworld-v0"])
@pytest.mark.filterwarnings("error")
def test_built_in_environments_pass_the_gymnasium_checker(env_id):
    check_env(gymnasium.make(env_id).unwrapped)


def test_gridworld_walls_edges_pits_and_step_limit():
    env = gymnasium.make("Gridworld-v0", map=["S#G", ".X."], pit_reward=-7)
    env.reset(seed=0)
    moves = [env.step(action)[:3] for action in (0, 3, 1, 3)]
    assert moves == [((0, 0), -1, False), ((0, 0), -1, False), ((1, 0), -1, False), ((1, 1), -7, True)]
    assert gymnasium.make("Gridworld-v0", map=["S" + "." * 998 + "G"]).unwrapped.step_limit > 1000


def test_slip_probability_is_split_equally_between_both_sides(train):
    arguments = {"map": [".X.", ".SG", ".G."], "slip": 0.2, "goal_reward": 10}
    table = train("Gridworld-v0", env_args=arguments, algorithm="value_iteration").table
    assert table.q[4, 3] == pytest.approx(0.8 * 10 + 0.1 * -100 + 0.1 * 10)
