"""An unmapped confounder or timestamp fails the job by name, and an outcome or an id does not."""

import numpy as np
import pytest

from benchmarks.logs.reference_mdps import train_policy
from benchmarks.logs.unmapped_columns import (
    CONFOUNDED,
    SHUFFLED,
    START_TIME,
    make_confounded_table,
    make_table,
    parse_table,
    sample_identifier,
    take_rows,
)
from qdepot.errors import Confounded, InvalidRows

ROW_COUNT = 12_000


def assert_best_action_is_served(table, expected_value=None, **names):
    result = train_policy(parse_table(table, **names))
    assert not result.table.policy.any()
    if expected_value is not None:
        assert (
            abs(result.report.value - expected_value) < 3 * result.report.value_error < 0.3 * expected_value
        )
    return result.report


@pytest.mark.parametrize("kind", CONFOUNDED)
def test_confounder_is_named_and_declaring_it_gives_the_best_policy(kind):
    table = CONFOUNDED[kind](np.random.default_rng(1), ROW_COUNT)
    names = sorted({"first", "second"} & table.keys())
    with pytest.raises(Confounded, match=f"covariates={','.join(names)}.*ignore=") as error:
        train_policy(parse_table(table))
    assert error.value.extensions == {"columns": names}
    assert_best_action_is_served(
        table, 0.4 if "id," in kind or "signs" in kind else None, covariates=",".join(names)
    )


def test_column_that_confounds_only_with_a_declared_covariate_is_named():
    table = CONFOUNDED["XOR of two signs"](np.random.default_rng(2), ROW_COUNT)
    with pytest.raises(Confounded, match=r"covariates=second\."):
        train_policy(parse_table(table, covariates="first"))


@pytest.mark.slow
def test_id_with_more_labels_than_hashes_is_named():
    table = sample_identifier(np.random.default_rng(3), 200_000, rows_per_id=3, is_text=True)
    with pytest.raises(Confounded, match=r"'first'.*too many labels.*covariates=first"):
        train_policy(parse_table(table))


def test_id_that_predicts_the_action_and_the_reward_independently_is_no_confounder():
    rng = np.random.default_rng(4)
    ids = rng.integers(1000, size=ROW_COUNT)
    share, rate = rng.uniform(0.1, 0.9, (2, 1000))[:, ids]
    is_b = rng.random(ROW_COUNT) < share
    table = make_table(rng, is_b, rng.random(ROW_COUNT) < rate * (1 - 0.2 * is_b), store=ids)
    assert assert_best_action_is_served(table, 0.5).notes == []


@pytest.mark.slow
def test_id_with_one_action_is_questioned_unless_propensities_show_a_random_assignment():
    rng = np.random.default_rng(5)
    ids = rng.integers(2000, size=ROW_COUNT)
    is_b, level = (rng.random(2000) < 0.5)[ids], rng.standard_normal(2000)[ids]
    table = make_table(rng, is_b, 2 + level - 0.5 * is_b + rng.standard_normal(ROW_COUNT), user=ids)
    report = assert_best_action_is_served(table | {"propensity": np.full(ROW_COUNT, 0.5)}, 2)
    # An action has 1,000 users with 6 rows each. Independent rows would give 0.018.
    assert report.value_error == pytest.approx(0.036, rel=0.2)
    try:
        report = train_policy(parse_table(table)).report
    except Confounded as error:
        message = error.detail
    else:
        assert report.log.improvement < 1.96 * report.log.improvement_error
        message = report.notes[-1]
    assert "random assignment, upload them with ignore=user" in message


def test_rows_that_were_recorded_several_times_are_no_further_evidence():
    rng = np.random.default_rng(16)
    table = make_table(rng, rng.random(1500) < 0.5, rng.standard_normal(1500))
    once, repeated = (
        train_policy(parse_table(take_rows(table, np.arange(1500).repeat(n)))).report for n in (1, 5)
    )
    assert repeated.log.logged_value_error == pytest.approx(once.log.logged_value_error, rel=0.2)
    assert "not independent" in repeated.notes[-1]


def make_outcome_tables():
    rng = np.random.default_rng(6)
    is_b, noise = rng.random(4000) < 0.7, rng.standard_normal(4000)
    reward, converted = noise - 0.5 * is_b, rng.random(4000) < 0.5 - 0.2 * is_b
    units, price = rng.poisson(np.where(is_b, 1, 2)), np.where(is_b, 6, 5)
    cases = {
        "flag": (reward, {"x": reward > np.median(reward)}),
        "flag before rounding": (reward.round(2), {"x": reward <= 0.123}),
        "quartile": (
            reward,
            {"x": np.array(["poor", "low", "fair", "top"])[np.digitize(reward, [-1, -0.3, 0.3])]},
        ),
        "flag of three rewards": (np.sign(units - 1), {"x": units > 1}),
        "flag of a count": (units, {"x": units > 1}),
        "success with an amount": (converted * np.exp(noise) - 0.1 * is_b, {"x": converted}),
        "success with noise": (3 * converted + noise, {"isConverted": converted}),
        "success with a fee": (3 * converted - 0.1 * is_b, {"converted": converted}),
        "count": (units * price, {"x": units}),
        "count with a fee": (units * price - 1, {"units_sold": units}),
    }
    return [
        pytest.param(make_table(rng, is_b, r, **columns), id=name) for name, (r, columns) in cases.items()
    ]


@pytest.mark.parametrize("table", make_outcome_tables())
def test_outcome_is_no_confounder(table):
    report = assert_best_action_is_served(table)
    assert report.log.improvement > 3 * report.log.improvement_error
    assert "taken for an outcome" in report.notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["converted_before", "prev_units_sold", "test_result", "revenue"])
def test_confounder_with_a_word_for_an_outcome_in_its_name_is_named(name):
    table = CONFOUNDED["numeric id, 100 rows each"](np.random.default_rng(7), 4000)
    table[name] = table.pop("first")
    with pytest.raises(Confounded, match=name):
        train_policy(parse_table(table))


@pytest.mark.parametrize(
    ("kind", "sort_key", "name"),
    [
        ("best action", None, "created"),
        ("base rate", None, "created"),
        ("best action", "reward", "event_ts"),
        ("best action", None, "day"),
    ],
)
def test_drift_in_an_unmapped_time_column_is_named_and_mapping_it_gives_the_best_policy(kind, sort_key, name):
    table = SHUFFLED[kind](np.random.default_rng(8), ROW_COUNT)
    time = table.pop("created")
    table[name] = {
        "created": time,
        "event_ts": time.astype(int) * 1000,
        "day": (time - START_TIME).astype(int) // 86_400,
    }[name]
    if sort_key:
        table = take_rows(table, np.lexsort((time, table[sort_key])))
    with pytest.raises(Confounded, match=f"'{name}'.*gets 'A' instead of 'B'.*time={name}"):
        train_policy(parse_table(table))
    assert_best_action_is_served(table, time=name)


@pytest.mark.slow
@pytest.mark.parametrize("sample_table", [SHUFFLED["best action"], CONFOUNDED["XOR of two flags"]])
def test_tree_is_checked_as_a_table_is(sample_table):
    with pytest.raises(Confounded, match=r"'first'|'created'"):
        train_policy(parse_table(sample_table(np.random.default_rng(9), ROW_COUNT)), discretizer="tree")


@pytest.mark.slow
@pytest.mark.parametrize("date_format", ["%m/%d/%Y %H:%M", "%d.%m.%Y"])
def test_drift_in_dates_of_a_local_format_is_named(date_format):
    table = SHUFFLED["best action"](np.random.default_rng(12), 4000)
    table["created"] = np.array([time.strftime(date_format) for time in table["created"].tolist()])
    with pytest.raises(Confounded, match="time=created"):
        train_policy(parse_table(table))


def test_drift_is_followed_within_each_state_of_a_log_that_is_sorted_by_state():
    table = SHUFFLED["best action"](np.random.default_rng(13), ROW_COUNT)
    time = table.pop("created")
    assert_best_action_is_served(take_rows(table, np.lexsort((time, table["state"]))), 0.6)


@pytest.mark.slow
@pytest.mark.parametrize("period", [150, 1000])
def test_confounder_that_recurs_in_time_is_adjusted_for(period):
    is_weekend = np.arange(30_000) % period > period / 2
    report = assert_best_action_is_served(make_confounded_table(np.random.default_rng(14), is_weekend), 0.4)
    assert report.log.adjusted_for == ["time"] and "short runs of rows" in report.notes[-1]


@pytest.mark.slow
def test_unique_text_whose_presence_confounds_is_named():
    rng = np.random.default_rng(15)
    has_phone = rng.random(ROW_COUNT) < 0.5
    phone = np.where(has_phone, np.char.add("p", np.arange(ROW_COUNT).astype(str)), "")
    table = make_confounded_table(rng, has_phone, phone=phone)
    with pytest.raises(Confounded, match="covariates=phone"):
        train_policy(parse_table(table))
    assert_best_action_is_served(table, 0.4, covariates="phone")


@pytest.mark.slow
def test_sort_key_is_not_taken_for_time():
    rng = np.random.default_rng(10)
    is_b, is_last_region = rng.random(ROW_COUNT) < 0.5, np.arange(ROW_COUNT) > 0.85 * ROW_COUNT
    reward = rng.random(ROW_COUNT) < 0.5 + is_b * np.where(is_last_region, 0.3, -0.2)
    table = make_table(rng, is_b, reward, at=START_TIME + rng.integers(10**7, size=ROW_COUNT))
    with pytest.raises(Confounded, match=r"gets 'A' instead of 'B'.*time=at"):
        train_policy(parse_table(table))


@pytest.mark.slow
def test_shuffled_log_without_drift_trains_and_a_drifting_level_widens_its_interval():
    rng = np.random.default_rng(11)
    is_b, progress = rng.random(ROW_COUNT) < 0.5, rng.random(ROW_COUNT)
    reward, time = 2 + rng.standard_normal(ROW_COUNT) - 0.5 * is_b, START_TIME + (progress * 1e7).astype(int)
    assert assert_best_action_is_served(make_table(rng, is_b, reward, at=time), 2).value_error < 0.02
    report = assert_best_action_is_served(make_table(rng, is_b, reward + progress, at=time))
    assert abs(report.value - 3) < 1.96 * report.value_error


def test_episodes_whose_rows_contradict_their_timestamps_are_rejected():
    step = np.arange(600)
    table = {
        "episode": step // 6,
        "state": step % 6,
        "action": step % 2,
        "reward": step % 3,
        "at": START_TIME + step,
    }
    by_episode = take_rows(table, np.lexsort((step, -table["episode"])))
    assert len(parse_table(by_episode)) == len(parse_table(take_rows(table, step[::-1]), step="at")) == 600
    for names in ({}, {"time": "at"}):
        with pytest.raises(InvalidRows, match=r"order of 'at'.*step=at"):
            parse_table(take_rows(table, step[::-1]), **names)
