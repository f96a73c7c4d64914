"""Termination, truncation and out-of-support next states in a log."""

import pytest

from benchmarks.logs.reference_mdps import train_policy
from qdepot.errors import Invalid, InvalidRows
from tests.support.csv_training import LOG_HEADER, UNMARKED_LOG_HEADER, get_action, get_value, train_on_csv
from tests.support.uploads import InMemoryDataset

QUITTING = ["a,work,-1,a", "a,quit,-5,gone"]
EPISODES = "episode,step,state,action,reward"


@pytest.mark.parametrize("gamma", [0.5, 0.99, 1])
@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(("known", "unknown"), [(-1, 0), (-1, -1), (1, 1.2), (0, 0)])
def test_out_of_support_next_state_is_not_preferred(gamma, copies, known, unknown):
    lines = [f"a,safe,{known},b,0", f"b,safe,{known},end,1", f"a,away,{unknown},dark,0"] * copies
    result = train_on_csv(LOG_HEADER, lines, gamma=gamma)
    if (gamma, known, unknown) != (0.5, -1, 0):  # There even the value lower bound is higher.
        assert get_action(result, "a") == "safe"
    assert (get_action(result, "dark"), get_action(result, "end")) == ("unknown", "terminal")


def test_indirect_or_probable_out_of_support_state_is_not_preferred():
    safe = ["a,safe,-3,end,1"] * 20
    further = ["a,away,0,b,0", "b,on,0,dark,0"] * 20
    likely = ["a,away,-1,end,1", "a,away,-1,dark,0"] * 20
    assert (
        get_action(train_on_csv(LOG_HEADER, safe + further), "a")
        == get_action(train_on_csv(LOG_HEADER, safe + likely), "a")
        == "safe"
    )


def test_single_out_of_support_row_does_not_penalize_a_supported_action():
    lines = ["a,good,-1,a,0"] * 40 + ["a,bad,-1.1,a,0"] * 40 + ["a,awful,-500,a,0"] * 40 + ["a,good,-1,z,0"]
    assert get_action(train_on_csv(LOG_HEADER, lines), "a") == "good"


def test_ambiguous_termination_fails_and_names_both_fixes():
    with pytest.raises(InvalidRows, match=r"row 2.*state 'a'.*`terminated` column.*terminated.*truncated"):
        train_on_csv(UNMARKED_LOG_HEADER, QUITTING)


def test_ends_resolves_ambiguous_termination():
    terminated, truncated = (
        train_on_csv(UNMARKED_LOG_HEADER, QUITTING, ends=ends) for ends in ("terminated", "truncated")
    )
    assert (get_action(terminated, "a"), get_action(terminated, "gone")) == ("quit", "terminal")
    assert (get_action(truncated, "a"), get_action(truncated, "gone")) == ("work", "unknown")


def test_ends_is_optional_when_both_assumptions_give_the_same_policy():
    lines = ["a,right,-1,b", "a,left,-1,a", "b,right,10,goal", "b,left,-1,a", "b,down,-10,pit"]
    result = train_on_csv(UNMARKED_LOG_HEADER, lines)
    assert [get_action(result, state) for state in ("a", "b", "goal")] == ["right", "right", "unknown"]
    assert get_value(result, "a") == pytest.approx(8.9)


def test_long_log_that_stops_only_at_its_last_row_is_truncated():
    assert (
        get_action(train_on_csv(UNMARKED_LOG_HEADER, ["a,work,-1,a"] * 300 + ["a,quit,-5,gone"]), "a")
        == "work"
    )


def test_truncated_overrides_done():
    header, lines = f"{UNMARKED_LOG_HEADER},done,truncated", ["a,work,-1,a,0,0", "a,work,-1,a,1,1"]
    assert get_value(train_on_csv(header, lines, gamma=0.9), "a") == pytest.approx(-10)


def test_next_states_follow_step_order_within_episodes():
    lines = ["x,2,b,go,10", "y,1,a,stop,1", "x,1,a,go,0"]
    result = train_on_csv(EPISODES, lines, ends="terminated", gamma=0.5)
    assert (get_action(result, "a"), get_value(result, "a")) == ("go", 5)


def test_truncation_does_not_lower_the_value():
    lines = [f"{episode},{step},a,go,1" for episode in range(20) for step in range(5)]
    assert get_value(train_on_csv(EPISODES, lines, ends="truncated", gamma=0.9), "a") == pytest.approx(10)


def test_action_logged_only_at_truncation_is_not_preferred():
    lines = [f"{e},{step},a,{'quit' if step == 3 else 'work'},-1" for e in range(20) for step in range(4)]
    assert get_action(train_on_csv(EPISODES, lines, ends="truncated"), "a") == "work"
    with pytest.raises(InvalidRows, match="ends"):
        train_on_csv(EPISODES, lines)


def test_undiscounted_cycle_at_the_end_of_recording_has_a_finite_value():
    result = train_on_csv(LOG_HEADER, ["a,go,1,end,1"] * 50 + ["b,stay,1,b,0"], gamma=1)
    assert (get_value(result, "a"), get_value(result, "b")) == (1, 1)


def test_undiscounted_log_without_termination_is_rejected():
    with pytest.raises(Invalid, match="gamma below 1"):
        train_on_csv(LOG_HEADER, ["a,stay,1,a,0"] * 50, gamma=1)
    with pytest.raises(InvalidRows, match="ends"):
        train_on_csv(f"{EPISODES},next_state", ["x,1,a,go,1,a", "x,2,a,go,1,a"], gamma=1)


def test_ends_applies_to_old_rows_after_an_append_adds_a_terminated_column():
    dataset = InMemoryDataset().append("\n".join([UNMARKED_LOG_HEADER, *QUITTING]))
    dataset.append([{"state": "a", "action": "work", "reward": -1, "next_state": "a", "terminated": False}])
    assert get_action(train_policy(dataset.rows, ends="terminated"), "a") == "quit"
