"""Confounders, drift and outliers: the policy is the right one, and its interval covers the truth."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.logs import biased_families, reference_mdps
from benchmarks.logs.confounding import is_rejected
from benchmarks.logs.reference_mdps import make_transitions, train_policy
from benchmarks.logs.scenarios import Scenario, encode_column
from benchmarks.logs.structured_families import (
    sample_battery_mdp,
    sample_lake_mdp,
    sample_markdown_mdp,
    sample_replacement_mdp,
)
from qdepot.data.transitions import UnmappedColumn
from qdepot.errors import Confounded, Invalid
from tests.support.csv_training import (
    LOG_HEADER,
    UNMARKED_LOG_HEADER,
    get_action,
    parse_csv,
    run_gate,
    train_on_csv,
)

INVENTORY = reference_mdps.make_inventory_mdp()


def train_scenario(scenario, row_count=20_000, seed=1, **request):
    rows = scenario.sample_rows(row_count, [seed])
    result = train_policy(scenario.to_transitions(rows), **scenario.request | request)
    return result, scenario.get_served_policy(result.table)


def make_member_lines(row_count=20_000):
    """A converts more than B for everybody. Members convert more, and mostly received B."""
    rng = np.random.default_rng(3)
    is_member = rng.random(row_count) < 0.5
    is_b = rng.random(row_count) < np.where(is_member, 0.9, 0.1)
    converted = rng.random(row_count) < np.where(is_member, 0.4, 0.1) * np.where(is_b, 0.7, 1)
    propensity = np.where(is_member == is_b, 0.9, 0.1)
    columns = zip(is_member, is_b, converted, propensity, strict=True)
    return [f"s,{'AB'[int(b)]},{int(c)},1,{'yes' if m else 'no'},{p}" for m, b, c, p in columns]


@pytest.mark.parametrize(
    ("scenario", "adjusted_for"),
    [
        (biased_families.sample_confounded_offers(1, "covariate"), "context"),
        (biased_families.sample_confounded_offers(2, "covariate", levels=60), "context"),
        (biased_families.sample_confounded_offers(3, "propensity", levels=60), "propensity"),
        (biased_families.sample_confounded_amounts(4), "feature0"),
        (biased_families.sample_confounded_retries(5, "covariate"), "context"),
        (biased_families.sample_base_rate_drift(6, is_gradual=False), "time"),
        (biased_families.sample_base_rate_drift(7, is_gradual=True), "time"),
        (biased_families.sample_best_action_drift(8, is_gradual=False), "time"),
        (biased_families.sample_best_action_drift(9, is_gradual=True), "time"),
    ],
)
def test_biased_log_gives_the_best_policy_and_an_interval_near_its_value(scenario, adjusted_for):
    result, policy = train_scenario(scenario)
    report, value = result.report, scenario.mdp.compute_mean_value(policy)
    assert scenario.compute_gap_closed(policy) > 0.85
    assert adjusted_for in report.log.adjusted_for
    assert abs(report.value - value) < 3 * report.value_error < 0.5 * value
    assert (
        abs(report.log.improvement - value + scenario.behaviour_values.mean())
        < 3 * report.log.improvement_error
    )


def test_unmapped_confounder_fails_the_job_and_each_named_fix_resolves_it():
    header, lines = "state,action,reward,terminated,member,p", make_member_lines()
    with pytest.raises(
        Confounded, match=r"'member'.*gets 'A' instead of 'B'.*covariates=member.*ignore=member"
    ) as error:
        train_policy(parse_csv(header, lines, ignore="p"))
    assert error.value.extensions == {"columns": ["member"]}
    assert get_action(train_policy(parse_csv(header, lines, ignore="p", covariates="member")), "s") == "A"
    assert get_action(train_policy(parse_csv(header, lines, propensity="p")), "s") == "A"
    assert get_action(train_policy(parse_csv(header, lines, ignore="p,member")), "s") == "B"


@pytest.mark.parametrize("mdp", [INVENTORY, reference_mdps.make_payment_mdp()])
def test_ids_noise_and_outcomes_are_not_confounders(mdp):
    assert not is_rejected(Scenario((mdp,)), 10_000, [1])


@pytest.mark.parametrize("sample_mdp", [sample_markdown_mdp, sample_lake_mdp, sample_battery_mdp])
@pytest.mark.parametrize("seed", [1, 2])
def test_outcomes_are_recognised_in_a_short_log(sample_mdp, seed):
    assert not is_rejected(Scenario((sample_mdp(seed),)), 2000, [seed])


def test_stationary_log_is_neither_adjusted_nor_weighted():
    log = train_policy(INVENTORY.sample_log(20_000, 0)).report.log
    assert (log.half_life, log.adjusted_for) == (None, [])


def test_time_column_orders_the_rows():
    scenario = biased_families.sample_best_action_drift(8, is_gradual=False)
    rows = scenario.sample_rows(20_000, [1])
    order = np.random.default_rng(0).permutation(20_000)
    shuffled = scenario.to_transitions(type(rows)(*(column[order] for column in rows)))
    assert train_policy(shuffled).table.policy.all()
    timed = replace(shuffled, time=order * 3600.0)
    result = train_policy(timed)
    assert not result.table.policy.any()
    assert 50 <= result.report.log.half_life <= 2500
    assert not train_policy(timed, half_life="7d").table.policy.any()
    assert train_policy(timed, half_life=10**6).table.policy.all()
    with pytest.raises(Invalid, match="time=COLUMN"):
        train_policy(shuffled, half_life="7d")


def test_log_that_is_sorted_by_reward_does_not_look_like_drift():
    rng = np.random.default_rng(0)
    action, zeros = rng.integers(2, size=5000), np.zeros(5000, int)
    reward = np.where(action, rng.normal(0, 3, 5000), rng.normal(1, 1, 5000))
    order = reward.argsort()
    result = train_policy(make_transitions(zeros, action[order], reward[order], zeros, zeros == 0))
    assert (result.table.policy[0], result.report.log.half_life) == (0, None)


@pytest.mark.parametrize("reward", [25_000, 400, -400, -25_000, 1e20])
@pytest.mark.parametrize("row", [7, 2500, 4999])
def test_one_bad_reward_does_not_spoil_the_live_policy_or_widen_the_gate(reward, row):
    rows = INVENTORY.sample_log(5000, 3)
    live = train_policy(rows).table
    rows.reward[row] = reward
    result = train_policy(rows)
    served = result.table if run_gate(result, live).promote else live
    before, after = (INVENTORY.compute_mean_value(INVENTORY.get_served_policy(t)) for t in (live, served))
    assert after > 0.97 * before
    assert result.compare(live).margin < 0.25 * before
    assert f"row {row + 1:,} is far from all others" in result.report.notes[-1]


def test_single_large_loss_counts_against_the_action_and_a_single_large_gain_does_not_count():
    lines = ["s,safe,1,end,1", "s,risky,2,end,1", "s,poor,0,end,1"] * 1000
    assert get_action(train_on_csv(LOG_HEADER, [*lines, "s,risky,-5000,end,1"]), "s") == "safe"
    assert get_action(train_on_csv(LOG_HEADER, [*lines, "s,poor,50000,end,1"]), "s") == "risky"


def test_single_self_transition_does_not_attract_the_policy():
    rng = np.random.default_rng(0)
    lines = [f"{rng.integers(4)},go,{rng.integers(5)},{rng.integers(4)}" for _ in range(2000)]
    lines += ["0,detour,2,9"] * 30 + ["9,back,2,0"] * 2 + ["9,stay,4,9"]
    result = train_on_csv(UNMARKED_LOG_HEADER, list(rng.permutation(lines)), gamma=0.95)
    assert get_action(result, 9) == "back"
    assert np.nanmax(result.table.values) < 45


def test_stray_next_state_in_a_recorded_log_is_not_an_episode_end():
    lines = ["a,work,-1,a"] * 300 + ["a,quit,-5,typo"] + ["a,work,-1,a"] * 300
    assert get_action(train_on_csv(UNMARKED_LOG_HEADER, lines), "a") == "work"


@pytest.mark.parametrize("seed", range(3))
def test_value_near_gamma_one_is_close_to_the_truth_with_a_narrow_interval(seed):
    scenario = Scenario((sample_replacement_mdp(seed),)).with_gamma(0.9999)
    result, policy = train_scenario(scenario, 2000, seed, start_states=[0])
    value = scenario.mdp.compute_mean_value(policy)
    assert abs(result.report.value - value) < 3 * result.report.value_error < 0.25 * -value


def test_lower_estimate_is_held_back_and_the_reason_gives_the_interval():
    rng = np.random.default_rng(0)
    lines = [
        f"s,{a},{mean + 10 * x},end,1" for a, mean in (("x", 1), ("y", 0)) for x in rng.standard_normal(50)
    ]
    live = train_on_csv(LOG_HEADER, ["s,x,0,end,1", "s,y,1,end,1"] * 5000).table
    result = train_on_csv(LOG_HEADER, lines)
    decision = run_gate(result, live)
    assert get_action(result, "s") == "x"
    assert not decision.promote
    assert "does not show that it is as good" in decision.reason and "95% interval from -" in decision.reason


def make_bandit_rows(rng, share, mean, row_count=20_000):
    """Action 1, logged with probability `share`, earns a fifth less than action 0."""
    action, state = (rng.random(row_count) < share).astype(int), rng.integers(3, size=row_count)
    return make_transitions(
        state, action, rng.random(row_count) < mean * (1 - 0.2 * action), state, state >= 0
    )


def assert_first_action_is_served(rows, expected_value):
    result = train_policy(rows)
    assert not result.table.policy.any()
    assert abs(result.report.value - expected_value) < 3 * result.report.value_error < 0.05


@pytest.mark.parametrize("combine", [lambda a, b: (a + b) / 2, np.bitwise_xor])
def test_two_covariates_are_adjusted_for_jointly(combine):
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 20_000))
    rows = make_bandit_rows(rng, 0.1 + 0.8 * combine(a, b), 0.2 + 0.4 * combine(a, b))
    assert_first_action_is_served(
        replace(rows, covariates={"a": encode_column(a), "b": encode_column(b)}), 0.4
    )


def test_covariate_with_thousands_of_categories_is_adjusted_for():
    rng = np.random.default_rng(1)
    city = rng.integers(2000, size=20_000)
    effect = rng.random(2000)[city]
    rows = make_bandit_rows(rng, 0.1 + 0.8 * effect, 0.1 + 0.6 * effect)
    labels = np.array([f"city{index:04}" for index in city], object)
    assert_first_action_is_served(replace(rows, covariates={"city": encode_column(labels)}), 0.4)


def test_rows_without_a_propensity_do_not_bring_back_the_confounding_that_the_others_reveal():
    rng = np.random.default_rng(2)
    share = rng.choice([0.1, 0.9], 20_000)
    rows = make_bandit_rows(rng, share, 0.15 + 0.5 * share)
    propensity = np.where(rows.action.codes, share, 1 - share)
    propensity[10_000:] = np.nan
    assert_first_action_is_served(replace(rows, propensity=propensity), 0.4)


def test_correct_extreme_propensities_settle_a_column_and_constant_ones_do_not():
    rng = np.random.default_rng(3)
    z = rng.standard_normal(20_000).clip(-3, 3)
    share = 1 / (1 + np.exp(-2 * z))
    rows = make_bandit_rows(rng, share, 0.4 + 0.13 * z)
    rows = replace(rows, unmapped={"income": UnmappedColumn((128 + 40 * z).astype(np.uint8), True)})
    assert_first_action_is_served(
        replace(rows, propensity=np.where(rows.action.codes, share, 1 - share)), 0.4
    )
    with pytest.raises(Confounded):
        train_policy(replace(rows, propensity=np.full(20_000, 0.5)))


@pytest.mark.parametrize("rows_to_end", [[40], [2500], [40, 4999]])
@pytest.mark.parametrize("mdp", [INVENTORY, reference_mdps.make_repair_mdp()])
def test_stray_termination_does_not_spoil_the_live_policy(mdp, rows_to_end):
    rows = mdp.sample_log(5000, 3)
    live = train_policy(rows).table
    result = train_policy(replace(rows, terminated=np.isin(np.arange(5000), rows_to_end)))
    served = result.table if run_gate(result, live).promote else live
    before, after = (mdp.compute_mean_value(mdp.get_served_policy(table)) for table in (live, served))
    assert after > before - 0.03 * abs(before)
    assert "terminates a log that otherwise continues" in result.report.notes[-1]


def test_rows_that_a_timestamp_shows_to_be_newest_first_are_read_in_that_order():
    rows = biased_families.sample_best_action_drift(8, is_gradual=False).sample_rows(20_000, [1])
    times = np.datetime64("2026-01-01T00:00") + np.arange(20_000)
    lines = [
        f"{s},{a},{r},1,{t}" for s, a, r, t in zip(rows.state, rows.action, rows.reward, times, strict=True)
    ]
    result = train_on_csv("state,action,reward,terminated,created", lines[::-1])
    assert not result.table.policy.any()
    assert "read as newest first" in result.report.notes[-1]


@pytest.mark.parametrize("adjustment", ["doubly_robust", "regression"])
@pytest.mark.parametrize("discretizer", ["none", "tree"])
@pytest.mark.parametrize("forced_rewards", [{"b": 20}, {"a": -20}, {"a": -20, "b": 20}, {"c": 20}, {"b": 0}])
def test_rows_with_propensity_1_do_not_decide_the_action(forced_rewards, discretizer, adjustment):
    """An unlogged tier forces the action in 90% of the rows, and shifts their reward. a earns 1 more."""
    rng = np.random.default_rng([len(discretizer), len(adjustment), *map(ord, forced_rewards)])
    is_forced = rng.random(4000) < 0.9
    actions = np.where(is_forced, rng.choice(list(forced_rewards), 4000), rng.choice(["a", "b"], 4000))
    shifts = is_forced * np.array([forced_rewards.get(action, 0) for action in actions])
    rewards = shifts + (actions == "a") + rng.standard_normal(4000)
    columns = zip(rng.integers(2, size=4000), actions, rewards, np.where(is_forced, 1, 0.5), strict=True)
    lines = [f"{state},{action},{reward},1,{propensity}" for state, action, reward, propensity in columns]
    header = "state,action,reward,terminated,propensity"

    result = train_on_csv(header, lines, adjustment=adjustment, discretizer=discretizer)

    assert [get_action(result, state) for state in (0, 1)] == ["a", "a"]
    log = result.report.log
    if "c" not in forced_rewards:  # Nothing shows what the forced rows of c would earn with another action.
        assert log.improvement == pytest.approx(np.mean(actions != "a"), abs=3 * log.improvement_error + 0.02)
    assert log.improvement < 1.5
