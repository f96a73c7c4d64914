from dataclasses import replace

import numpy as np
import pytest

from benchmarks.logs import families, reference_mdps
from benchmarks.logs.reference_mdps import make_transitions, train_policy
from qdepot.data.transitions import CategoricalColumn
from qdepot.errors import InvalidRows
from tests.support.csv_training import LOG_HEADER, get_action, parse_csv, train_on_csv

INVENTORY = reference_mdps.make_inventory_mdp()


def compute_learned_value(mdp, rows, seed):
    return mdp.compute_mean_value(
        mdp.get_served_policy(train_policy(mdp.sample_log(rows, seed), gamma=mdp.gamma).table)
    )


@pytest.mark.parametrize("seed", range(10))
def test_long_inventory_log_closes_most_of_the_gap_and_a_short_one_is_safe(seed):
    logged, best = (
        INVENTORY.compute_mean_value(INVENTORY.behaviour),
        INVENTORY.compute_mean_value(INVENTORY.optimal_policy),
    )
    assert compute_learned_value(INVENTORY, 20_000, seed) >= logged + 0.85 * (best - logged)
    assert compute_learned_value(INVENTORY, 500, seed) >= logged


@pytest.mark.parametrize(
    "mdp", [INVENTORY, reference_mdps.make_repair_mdp(), reference_mdps.make_random_mdp()]
)
@pytest.mark.parametrize("rows", [500, 20_000])
def test_near_optimal_behaviour_policy_is_not_degraded(mdp, rows):
    good = reference_mdps.make_near_optimal(mdp)
    assert min(compute_learned_value(good, rows, seed) for seed in range(3)) >= good.compute_mean_value(
        good.behaviour
    )


@pytest.mark.parametrize(
    "mdp",
    [reference_mdps.make_routing_mdp(), reference_mdps.make_payment_mdp(), reference_mdps.make_repair_mdp()],
)
def test_defaults_close_most_of_the_gap_on_other_mdps(mdp):
    logged, best = mdp.compute_mean_value(mdp.behaviour), mdp.compute_mean_value(mdp.optimal_policy)
    assert compute_learned_value(mdp, 20_000, 0) >= logged + 0.85 * (best - logged)


def test_unlogged_action_is_never_served():
    table = train_on_csv(LOG_HEADER, ["a,x,-9,b,0", "b,y,-9,end,1"]).table
    assert table.policy.tolist() == [0, 1, -1]
    assert np.array_equal(np.isnan(table.q), table.visits == 0)
    assert table.legal.all()


@pytest.mark.parametrize("baseline", [["1"], ["0", "2"]])
@pytest.mark.parametrize("outlier_rows", [1, 3])
def test_low_count_outliers_do_not_outrank_the_baseline_action(baseline, outlier_rows):
    lines = [f"a,baseline,{reward},end,1" for reward in baseline] * 100 + [
        "a,outlier,50,end,1"
    ] * outlier_rows
    assert get_action(train_on_csv(LOG_HEADER, lines), "a") == "baseline"


def test_loss_in_other_states_penalizes_the_same_action():
    lines = [f"{state},safe,1,end,1" for state in "ab"] * 200 + ["a,risky,2,end,1", "b,risky,2,end,1"] * 20
    assert get_action(train_on_csv(LOG_HEADER, lines), "a") == "risky"
    assert get_action(train_on_csv(LOG_HEADER, [*lines, "b,risky,-200,end,1"]), "a") == "safe"


@pytest.mark.parametrize(
    "lines",
    [
        ["a,poor,1,end,1", "a,best,2,end,1"],
        ["a,poor,1,end,1"] * 5 + ["a,best,2,end,1"],
        ["a,poor,1,end,1", "a,poor,2,end,1", "a,best,10,end,1"],
        ["a,poor,1,end,1", "a,best,0,b,0", "b,on,5,end,1"],
        ["a,poor,1,end,1", "a,poor,2,end,1"] * 2 + ["a,best,50,end,1"],
        ["a,poor,1,end,1", "a,poor,2,end,1"] * 15 + ["a,best,50,end,1", "a,best,51,end,1"] * 4,
        ["a,poor,1,end,1"] * 20 + ["a,best,5,end,1"] * 5,
    ],
)
def test_tiny_log_gives_the_obvious_policy(lines):
    assert get_action(train_on_csv(LOG_HEADER, lines), "a") == "best"


@pytest.mark.parametrize("gamma", [0.99, 1])
def test_rare_exit_is_preferred_to_an_infinite_cycle(gamma):
    assert (
        get_action(
            train_on_csv(LOG_HEADER, ["a,wait,-1,a,0"] * 60 + ["a,leave,-1,end,1"] * 3, gamma=gamma), "a"
        )
        == "leave"
    )


def test_low_count_action_is_supported_in_a_deterministic_log():
    state = np.repeat(np.arange(8), 32)
    action = np.tile([0] * 30 + [1] * 2, 8)
    rows = make_transitions(state, action, action, state, np.ones(len(state), bool))
    assert train_policy(rows).table.policy.tolist() == [1] * 8


def test_deterministic_behaviour_policy_is_reproduced_with_a_note():
    result = train_policy(replace(INVENTORY, epsilon=0).sample_log(2000, 0))
    assert np.array_equal(INVENTORY.get_served_policy(result.table), INVENTORY.baseline_policy)
    assert "can only repeat it" in result.report.notes[0]


def test_mostly_singleton_states_fail_and_name_the_column_to_bin():
    lines = [f"{day % 7},{day * 1.37:.2f},go,1,,,1" for day in range(400)]
    header = "day,amount,action,reward,next_day,next_amount,terminated"
    rows = parse_csv(header, lines, state="day,amount", next_state="next_day,next_amount")
    with pytest.raises(InvalidRows, match=r"'amount' has 400 values.*\"bins\": \{\"amount\": \[137.0, 274.0"):
        train_policy(rows, discretizer="none")
    assert get_action(train_policy(rows, bins={"amount": [137, 274]}), [3, 200]) == "go"


def test_high_cardinality_column_is_rejected_before_encoding():
    amounts, zeros = np.arange(120_000) + 0.5, np.zeros(120_000, int)
    rows = make_transitions(amounts, zeros, zeros, amounts, zeros == 0)
    with pytest.raises(InvalidRows, match=r"At least 120,000 states.*\"state\": \[30000.0, 60000.0"):
        train_policy(rows, discretizer="none")
    assert get_action(train_policy(rows, bins=[[10]]), 3) == 0


def test_long_tail_of_rare_states_is_accepted():
    lines = ["common,go,1,end,1"] * 1000 + [f"rare{number},go,1,end,1" for number in range(100)]
    assert get_action(train_on_csv(LOG_HEADER, lines), "rare7") == "go"


def test_td_learner_respects_the_pessimism_penalty():
    lines = ["a,baseline,1,end,1"] * 100 + ["a,better,2,end,1"] * 20 + ["a,outlier,50,end,1"]
    result = train_on_csv(LOG_HEADER, lines, algorithm="sarsa", steps=5000)
    assert (get_action(result, "a"), result.report.algorithm, result.report.steps) == (
        "better",
        "sarsa",
        5000,
    )
    assert result.table.visits.sum() == len(lines)
    assert result.curve.points[-1].value == result.report.value == 2


def test_fallback_is_stored_in_the_table():
    assert train_on_csv(LOG_HEADER, ["a,x,1,end,1"], fallback_action="ask").table.fallback_action == "ask"


def test_variance_of_large_rewards_does_not_mask_an_advantage_in_small_ones():
    small = ["small,x,1,end,1", "small,x,1.1,end,1"] * 100 + ["small,y,3,end,1", "small,y,3.1,end,1"] * 20
    large = [f"large,{action},{reward},end,1" for action in "xy" for reward in (2000, -500)] * 100
    assert get_action(train_on_csv(LOG_HEADER, small + large), "small") == "y"


def test_low_count_actions_with_similar_advantages_are_pooled():
    mdp = reference_mdps.make_inventory_mdp(capacity=30, mean_demand=6, max_order=15, up_to=6)
    logged, best = mdp.compute_mean_value(mdp.behaviour), mdp.compute_mean_value(mdp.optimal_policy)
    mean = np.mean([compute_learned_value(mdp, 2000, seed) for seed in range(5)])
    assert mean >= logged + 0.7 * (best - logged)


def compute_gaps_closed(mdp, rows, seeds=5):
    logged, best = mdp.compute_mean_value(mdp.behaviour), mdp.compute_mean_value(mdp.optimal_policy)
    return np.array(
        [(compute_learned_value(mdp, rows, seed) - logged) / (best - logged) for seed in range(seeds)]
    )


@pytest.mark.parametrize("mdp", [reference_mdps.make_payment_mdp(), reference_mdps.make_repair_mdp()])
def test_short_log_is_safe_when_only_pooled_states_show_an_advantage(mdp):
    assert compute_gaps_closed(mdp, 500, seeds=10).min() >= 0


@pytest.mark.parametrize(
    "sample_mdp", [families.sample_shop_mdp, families.sample_machine_mdp, families.sample_retry_mdp]
)
@pytest.mark.parametrize("seed", range(4))
def test_short_log_is_never_worse_than_both_the_baseline_and_the_behaviour_policy(sample_mdp, seed):
    mdp = sample_mdp(seed)
    lower_bound = min(mdp.compute_mean_value(mdp.baseline_policy), mdp.compute_mean_value(mdp.behaviour))
    assert min(compute_learned_value(mdp, 500, log_seed) for log_seed in range(10)) >= lower_bound


def test_rare_loss_generalizes_to_states_that_did_not_observe_it():
    assert compute_gaps_closed(reference_mdps.make_rare_loss_mdp(), 2000, seeds=10).min() >= 0


def make_bandit_transitions(advantages, baseline_rows, other_rows):
    """Action 1 has the given advantage over action 0 in each state, with unit Gaussian noise."""
    action = np.tile([0] * baseline_rows + [1] * other_rows, len(advantages))
    state = np.repeat(np.arange(len(advantages)), baseline_rows + other_rows)
    reward = action * np.asarray(advantages)[state] + np.random.default_rng(0).standard_normal(len(state))
    return make_transitions(state, action, reward, state, np.ones(len(state), bool))


def test_advantages_are_pooled_across_neighbouring_states():
    policy = train_policy(make_bandit_transitions(np.linspace(-1, 1, 100), 20, 3)).table.policy
    assert policy[:45].tolist() == [0] * 45
    assert policy[70:].mean() >= 0.8


def test_advantages_are_pooled_along_each_feature():
    rows = make_bandit_transitions(np.tile([-1, 1], 50), 20, 3)
    features = tuple(
        CategoricalColumn(np.unique(codes), codes) for codes in np.divmod(rows.state[0].codes, 2)
    )
    policy = train_policy(
        replace(rows, state_names=("shop", "day"), state=features, next_state=features)
    ).table.policy
    assert not policy[::2].any()
    assert policy[1::2].mean() >= 0.8


@pytest.mark.parametrize("elsewhere", [-1, 1])
def test_state_with_a_significantly_different_advantage_keeps_its_action(elsewhere):
    advantages = np.full(2000, elsewhere)
    advantages[700] *= -2
    assert train_policy(make_bandit_transitions(advantages, 40, 12)).table.policy[700] == (elsewhere < 0)


def test_outlier_is_ignored_when_the_action_is_worse_elsewhere():
    rows = make_bandit_transitions([-1] * 30, 30, 1)
    rows.reward[-1] = 500
    assert not train_policy(rows).table.policy.any()
