import numpy as np
import pytest

from tests.support import mdps


def get_difference_sign(comparison):
    """Return 1 if the candidate is better by more than the margin, -1 if it is worse, and otherwise 0."""
    difference = comparison.candidate - comparison.baseline
    assert np.isfinite(difference)
    return np.sign(difference) * (abs(difference) > comparison.margin)


def test_tables_are_compared_by_policy_value_not_by_stored_q_values(train):
    taxi = mdps.make_toy_text_mdp("Taxi-v4")
    solved, learned = train(taxi, algorithm="value_iteration"), train(taxi)
    optimistic = train(taxi, initial_q=1000, alpha=0.1, episodes=50)
    assert get_difference_sign(solved.compare(learned.table)) == 0
    assert (
        get_difference_sign(solved.compare(optimistic.table)),
        get_difference_sign(optimistic.compare(solved.table)),
    ) == (1, -1)


@pytest.mark.parametrize("gamma", [0.99, 1])
def test_non_terminating_policy_is_worse_on_a_long_path(train, gamma):
    maze = mdps.make_gridworld_mdp(mdps.make_winding_map(99, 50))
    terminating = train(maze, algorithm="value_iteration", gamma=gamma)
    policy = terminating.table.policy.copy()
    policy[0] = 0
    looping = terminating.table.with_q_values(terminating.table.q, policy=policy)
    assert get_difference_sign(terminating.compare(looping)) == 1
    assert get_difference_sign(terminating.compare(terminating.table)) == 0


def test_fallback_action_is_evaluated_in_states_without_an_action(train):
    corridor = mdps.make_gridworld_mdp(["S" + "." * 200 + "G"])
    with_fallback, without = (train(corridor, steps=808, alpha=1, fallback=action) for action in (3, None))
    empty_q = np.full((202, 4), np.nan)
    assert with_fallback.compare(with_fallback.table.with_q_values(empty_q)).baseline == pytest.approx(
        -86.602, abs=1e-3
    )
    assert without.compare(without.table.with_q_values(empty_q)).baseline == pytest.approx(-100)
