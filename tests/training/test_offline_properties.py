from dataclasses import replace

import numpy as np
import pytest

from benchmarks.logs.reference_mdps import make_transitions, train_policy
from qdepot.errors import Invalid
from tests.support.csv_training import run_gate


def generate_log(rng):
    size, states = rng.choice([1, 2, 5, 30, 150]), rng.integers(1, 8)
    rewards = rng.choice([1e-30, 1, 1e30]) * (rng.integers(rng.integers(1, 4), size=size) - rng.integers(4))
    state, next_state = rng.integers(states, size=size), rng.integers(states + 2, size=size)
    terminated = rng.random(size) < 0.2 if rng.random() < 0.6 else None
    rows = make_transitions(state, rng.choice(3, size, p=[0.8, 0.15, 0.05]), rewards, next_state, terminated)
    if rng.random() < 0.3:
        return replace(rows, next_state=None, episode=rng.integers(4, size=size, dtype=np.int32))
    return rows


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_random_logs_give_logged_actions_and_finite_estimates_or_a_clear_error(gamma):
    rng, live, n_trained = np.random.default_rng(int(10 * gamma)), None, 0
    for _ in range(30):
        ends = [None, "terminated", "truncated"][rng.integers(3)]
        try:
            result = train_policy(generate_log(rng), gamma=gamma, ends=ends, max_episode_steps=5)
        except Invalid as error:
            assert "`terminated` column" in error.detail or "gamma below 1" in error.detail
            continue
        table, report = result.table, result.report
        visited = table.visits.any(axis=1)
        assert np.array_equal(table.policy >= 0, visited)
        assert table.visits[visited, table.policy[visited]].all()
        assert np.isfinite([report.value, report.value_error or 0, report.mean_return]).all()
        assert run_gate(result, table).promote
        assert not np.isnan(result.compare(live or table).margin)
        live, n_trained = table, n_trained + 1
    assert n_trained > 15
