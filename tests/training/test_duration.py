"""Semi-Markov discounting against closed forms, on models and on logs."""

import numpy as np
import pytest

from benchmarks.logs.reference_mdps import train_policy
from tests.support.csv_training import MODEL_HEADER, get_action, get_value, parse_csv

LOG_HEADER = "state,action,reward,next_state,terminated"


def train_with_durations(header, lines, **request):
    return train_policy(parse_csv(f"{header},hours", lines, duration="hours"), **request)


def make_loops(is_model):
    """One state, in which `fast` pays 1 every 0.5 hours, and `slow` pays 10 after 2 or 18 hours."""
    if is_model:
        return MODEL_HEADER, ["s,fast,1,1,s,0.5", "s,slow,0.5,10,s,2", "s,slow,0.5,10,s,18"]
    return LOG_HEADER, ["s,fast,1,s,0,0.5", "s,slow,10,s,0,2", "s,fast,1,s,0,0.5", "s,slow,10,s,0,18"] * 200


@pytest.mark.parametrize("is_model", [True, False])
@pytest.mark.parametrize(("gamma", "expected_action"), [(0.99, "fast"), (0.6, "slow")])
def test_a_renewal_process_has_its_closed_form_value(is_model, gamma, expected_action):
    result = train_with_durations(*make_loops(is_model), gamma=gamma)

    values = {"fast": 1 / (1 - gamma**0.5), "slow": 10 / (1 - (gamma**2 + gamma**18) / 2)}
    assert get_action(result, "s") == expected_action == max(values, key=values.get)
    assert get_value(result, "s") == pytest.approx(values[expected_action], rel=1e-6)
    assert result.report.value == pytest.approx(values[expected_action], rel=1e-6 if is_model else 1e-2)


@pytest.mark.parametrize("is_model", [True, False])
def test_a_horizon_counts_decisions_and_the_mean_return_ignores_durations(is_model):
    result = train_with_durations(*make_loops(is_model), gamma=0.9, horizon=3, actions=["slow"])
    stationary = train_with_durations(*make_loops(is_model), gamma=0.6, max_episode_steps=4)

    discount = (0.9**2 + 0.9**18) / 2
    assert get_value(result, "s") == pytest.approx(10 * (1 + discount + discount**2), rel=1e-6)
    assert stationary.report.mean_return == pytest.approx(40, rel=1e-2)


@pytest.mark.parametrize("durations", [[0.25, 1, 7.5], [0, 2, 3]])
def test_a_random_model_solves_the_semi_markov_bellman_equation(durations):
    rng, gamma, shape = np.random.default_rng(0), 0.9, (6, 3, 6)
    probability, reward = rng.dirichlet(np.ones(6), shape[:2]), rng.normal(size=shape)
    duration = rng.choice(durations, shape)
    lines = [
        f"{s},{a},{probability[s, a, t]},{reward[s, a, t]},{t},{duration[s, a, t]}"
        for s, a, t in np.ndindex(shape)
    ]
    q = np.zeros(shape[:2])
    for _ in range(2000):
        q = (probability * (reward + gamma**duration * q.max(axis=1))).sum(axis=2)

    assert train_with_durations(MODEL_HEADER, lines, gamma=gamma).table.q == pytest.approx(q, abs=1e-6)
