"""`horizon`, constraints and evaluation on logs."""

import numpy as np
import pytest

from benchmarks.logs.reference_mdps import make_transitions, train_policy
from qdepot.errors import Invalid, NoAllowedAction
from qdepot.policy.selection import select_action
from qdepot.schemas.training import TrainRequest
from qdepot.training.evaluation import evaluate_on_transitions
from qdepot.training.types import TrainingInput
from tests.support.csv_training import LOG_HEADER, get_action, get_value, parse_csv, run_gate, train_on_csv

HARVEST_LOG = ["small,harvest,1,small,0", "small,grow,0,large,0", "large,harvest,5,small,0"] * 20
MACHINE_LOG = ["0,run,10,0.3,0", "0.3,run,10,0.6,0", "0.6,run,10,0.6,0", "0.3,repair,0,0,0"] * 20
NO_RUN_WHEN_WORN = [{"action": "run", "when": {"state": {"gte": 0.6}}}]


class RandomMdp:
    """Five states and three actions, with noisy rewards, logged by a uniform policy."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.probability, self.reward = self.rng.dirichlet(np.full(5, 0.3), (5, 3)), self.rng.random((5, 3))

    def sample_log(self, row_count):
        state, action = self.rng.integers(5, size=row_count), self.rng.integers(3, size=row_count)
        cumulative = self.probability[state, action].cumsum(axis=1)[:, :-1]
        next_state = (self.rng.random((row_count, 1)) > cumulative).sum(axis=1)
        reward = self.reward[state, action] + self.rng.normal(0, 0.5, row_count)
        return make_transitions(state, action, reward, next_state, np.zeros(row_count, bool))

    def compute_value(self, policies, gamma=1):
        """A policy that is None is the optimal one."""
        values = np.zeros(5)
        for policy in policies:
            q = self.reward + gamma * self.probability @ values
            values = q.max(axis=1) if policy is None else q[np.arange(5), policy]
        return values.mean()


def evaluate_table(transitions, table, **request):
    task = TrainingInput(TrainRequest(dataset="rows", horizon=table.horizon, **request), 0)
    return evaluate_on_transitions(transitions, table, task)


def test_a_horizon_on_a_deterministic_log_is_exact():
    result = train_on_csv(LOG_HEADER, HARVEST_LOG, horizon=7, start_states=["small"])

    decisions = [select_action(result.table.select_stage(steps), "small") for steps in (1, 2, 6)]
    assert [decision["action"] for decision in decisions] == ["harvest", "grow", "grow"]
    assert [decision["value"] for decision in decisions] == pytest.approx([1, 5, 15])
    assert result.report.value == result.report.mean_return == pytest.approx(16)
    assert run_gate(result, train_on_csv(LOG_HEADER, HARVEST_LOG).table).promote


@pytest.mark.parametrize("header", ["episode,state,action,reward,terminated", "episode,state,action,reward"])
def test_episodes_that_end_at_a_time_limit_are_not_terminal(header):
    episodes = [["small,grow,0", "large,harvest,5"], ["small,harvest,1", "small,grow,0"]] * 10
    episodes += [["large,harvest,5", "small,harvest,1"]] * 10
    lines = [
        f"{episode},{row}" + (f",{step}" if "terminated" in header else "")
        for episode, rows in enumerate(episodes)
        for step, row in enumerate(rows)
    ]
    result = train_on_csv(header, lines, horizon=2)

    assert (get_action(result, "small"), get_value(result, "small")) == ("grow", pytest.approx(5))
    assert any("time limit" in note for note in result.report.notes)


def test_the_last_step_gets_no_value_from_beyond_the_logs_support():
    lines = ["here,stay,2,here,0"] * 20 + ["here,leave,3,unknown,0"] * 20
    table = train_on_csv(LOG_HEADER, lines, horizon=10).table

    last = select_action(table.select_stage(1), "here")
    assert (last["action"], last["value"]) == ("leave", pytest.approx(3))
    assert select_action(table, "here")["action"] == "stay"


@pytest.mark.slow
def test_a_horizon_on_noisy_logs_is_near_optimal_with_calibrated_intervals():
    regrets, covered = [], []
    for seed in range(20):
        mdp = RandomMdp(seed)
        result = train_policy(mdp.sample_log(1000), horizon=6)
        value = mdp.compute_value(result.table.compute_stage_policies(6))
        regrets.append(1 - value / mdp.compute_value([None] * 6))
        covered.append(abs(result.report.value - value) <= 1.96 * result.report.value_error)

    assert np.mean(regrets) < 0.03 and np.mean(covered) >= 0.9


@pytest.mark.parametrize("options", [{}, {"bins": [[0.2]]}, {"algorithm": "q_learning"}, {"horizon": 200}])
def test_planning_on_a_log_anticipates_the_constraint(options):
    lines = MACHINE_LOG + ["0.6,repair,-30,0,0"] * 20
    result = train_on_csv(LOG_HEADER, lines, gamma=0.9, forbid=NO_RUN_WHEN_WORN, **options)

    assert [get_action(result, wear) for wear in (0, 0.3, 0.6)] == ["run", "repair", "repair"]
    assert get_value(result, 0) == pytest.approx(10 / (1 - 0.81))


@pytest.mark.parametrize("options", [{}, {"horizon": 30}])
def test_a_state_in_which_only_a_forbidden_action_was_logged_is_avoided(options):
    result = train_on_csv(LOG_HEADER, MACHINE_LOG, gamma=0.9, forbid=NO_RUN_WHEN_WORN, **options)

    assert get_action(result, 0.3) == "repair" and any("avoids them" in note for note in result.report.notes)
    with pytest.raises(NoAllowedAction, match="permitted fallback_action"):
        select_action(result.table, 0.6)
    assert run_gate(result, train_on_csv(LOG_HEADER, MACHINE_LOG, gamma=0.9, **options).table).promote


def test_actions_excludes_a_logged_action_and_may_name_an_unlogged_one():
    lines = ["s,a,1,s,1", "s,made_up,9,s,1"] * 40
    result = train_on_csv(LOG_HEADER, lines, actions=["a", "new"], forbid=[{"action": "new"}])

    assert (get_action(result, "s"), result.report.value) == ("a", pytest.approx(1))
    cleaned = train_on_csv(LOG_HEADER, lines[::2], actions=["a"])
    assert run_gate(cleaned, train_on_csv(LOG_HEADER, lines).table).promote
    with pytest.raises(Invalid, match="leave no action"):
        train_on_csv(LOG_HEADER, lines, actions=["new"])


@pytest.mark.parametrize("request_fields", [{"gamma": 0.9}, {"gamma": 1, "horizon": 4}])
def test_evaluation_covers_the_truth_on_new_rows_and_repeats_the_report_on_the_same(request_fields):
    mdp, gamma = RandomMdp(1), request_fields["gamma"]
    log = mdp.sample_log(300)
    result = train_policy(log, **request_fields)
    expected = mdp.compute_value(result.table.compute_stage_policies(result.table.horizon or 300), gamma)

    report = evaluate_table(mdp.sample_log(20_000), result.table, gamma=gamma)
    assert abs(report.value - expected) < 1.96 * report.value_error < 0.05 * expected
    assert report.log.improvement == pytest.approx(report.value - report.log.logged_value)
    assert evaluate_table(log, result.table, gamma=gamma).value == pytest.approx(result.report.value)


def test_evaluation_says_where_the_log_lacks_the_served_action():
    table = train_on_csv(LOG_HEADER, ["x,a,5,x,1", "y,a,5,y,1"]).table

    report = evaluate_table(parse_csv(LOG_HEADER, ["x,a,5,x,1", "y,b,1,y,1"] * 50), table)
    assert abs(report.value - 5) <= 1.96 * report.value_error and "never shows it" in report.notes[-1]
    with pytest.raises(Invalid, match="never shows the action"):
        evaluate_table(parse_csv(LOG_HEADER, ["x,b,5,x,1", "z,a,1,z,1"]), table)
