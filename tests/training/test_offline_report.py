import numpy as np
import pytest

from benchmarks.logs import reference_mdps
from benchmarks.logs.reference_mdps import train_policy
from tests.support.csv_training import LOG_HEADER, run_gate, train_on_csv


def test_report_has_coverage_and_ignored_columns():
    lines = ["a,x,1,b,0,hi", "a,x,1,b,0,hi", "a,y,3,b,0,hi", "b,x,0,end,1,hi"]
    result = train_on_csv(f"{LOG_HEADER},note", lines, gamma=1, start_states=["a"])
    log = result.report.log
    assert (log.rows, log.coverage, log.ignored_columns) == (4, 0.75, ["note"])
    assert (log.thin_states, log.changed_states, log.unknown_rows) == (2, 1, 0)
    assert (log.logged_value, result.report.value) == pytest.approx((5 / 3, 3))
    assert result.curve.points[-1].value == 3


def test_mean_return_respects_the_step_limit():
    report = train_on_csv(LOG_HEADER, ["a,x,2,a,0"] * 3, gamma=0.5, max_episode_steps=10).report
    assert (report.value, report.mean_return) == pytest.approx((4, 20))


def test_standard_errors_are_none_without_repeated_pairs():
    report = train_on_csv(LOG_HEADER, ["a,x,1,end,1"]).report
    assert report.value_error is report.log.logged_value_error is None


@pytest.mark.parametrize("repeat_count", [0, 2])
def test_log_without_repeated_pairs_is_not_taken_for_proof_against_the_live_version(repeat_count):
    rng = np.random.default_rng(0)

    def sample_lines(count):
        return [f"{s},{a},{rng.normal(0.3 * (a == 'x')):.3f},end,1" for s in range(20) for a in "xy" * count]

    lines, live = sample_lines(1), train_on_csv(LOG_HEADER, sample_lines(100)).table
    result = train_on_csv(LOG_HEADER, lines + lines[:repeat_count])
    comparison, log = result.compare(live), result.report.log
    assert 0 < comparison.candidate - comparison.baseline < comparison.margin
    assert log.improvement_error is None or log.improvement < 1.96 * log.improvement_error
    assert not run_gate(result, live).promote


def test_table_values_are_not_inflated_by_the_selection_of_noise():
    mdp = reference_mdps.make_noise_mdp()  # Every value is 0, and the standard deviation of a reward is 1.
    values = [train_policy(mdp.sample_log(2000, seed), gamma=0.9).table.values.mean() for seed in range(5)]
    assert abs(np.mean(values)) < 1  # The unpenalized values average 2.8.


@pytest.mark.slow
@pytest.mark.parametrize("rows", [500, 2000])
@pytest.mark.parametrize(
    "mdp",
    [reference_mdps.make_noise_mdp(), reference_mdps.make_inventory_mdp(), reference_mdps.make_random_mdp()],
)
def test_estimates_are_not_optimistic_and_their_intervals_cover_the_true_value(mdp, rows):
    new, logged = [], []
    for seed in range(25):
        result = train_policy(mdp.sample_log(rows, seed), gamma=mdp.gamma, start_states=[0])
        report, truth = result.report, mdp.compute_values(mdp.get_served_policy(result.table))[0]
        new.append((report.value - truth) / report.value_error)
        logged.append(
            (report.log.logged_value - mdp.compute_values(mdp.behaviour)[0]) / report.log.logged_value_error
        )
    # The mean of 25 z-scores has a standard deviation of 0.2.
    assert np.mean(new) < 0.6
    assert np.mean(np.less(new, 2)) >= 0.88
    assert abs(np.mean(logged)) < 0.6
    assert np.mean(np.abs(logged) < 2) >= 0.84


def test_seed_changes_the_estimate_but_not_the_table():
    rows = reference_mdps.make_random_mdp().sample_log(2000, 0)
    first, second = train_policy(rows, seed=1), train_policy(rows, seed=2)
    assert np.array_equal(first.table.q, second.table.q, equal_nan=True)
    assert train_policy(rows, seed=1).report.value == first.report.value != second.report.value


def test_sparse_log_with_a_long_horizon_has_a_plausible_value_estimate():
    rng = np.random.default_rng(0)
    state, action = rng.integers(500, size=8000), rng.integers(5, size=8000)
    reward = rng.random((500, 5))[state, action] + rng.standard_normal(8000)
    next_state = (state + action - 2 + rng.integers(-3, 4, 8000)) % 500
    # The true value of the policy is about 59, and of the behaviour policy 50.
    assert (
        40
        < train_policy(reference_mdps.make_transitions(state, action, reward, next_state)).report.value
        < 62
    )
