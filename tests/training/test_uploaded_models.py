import numpy as np
import pytest

from benchmarks.logs.reference_mdps import train_policy
from qdepot.errors import Invalid, InvalidRows
from tests.support.csv_training import MODEL_HEADER, get_action, get_value, parse_csv, train_on_csv

WALK = ["a,go,1,-1,b", "a,wait,1,-1,a", "b,go,0.5,10,end", "b,go,0.5,-1,a"]


def test_gamblers_problem_has_known_values_and_a_terminating_policy():
    lines = [
        f"{capital},{stake},{probability},{int(capital + won == 100)},{capital + won}"
        for capital in range(1, 100)
        for stake in range(min(capital, 100 - capital) + 1)
        for probability, won in ((0.4, stake), (0.6, -stake))
    ]
    result = train_on_csv(MODEL_HEADER, lines, gamma=1)
    assert [get_value(result, capital) for capital in (25, 50, 75)] == pytest.approx([0.16, 0.4, 0.64])
    assert all(get_action(result, capital) > 0 for capital in range(1, 100))
    assert get_action(result, 0) == get_action(result, 100) == "terminal"


def test_only_listed_actions_are_legal():
    table = train_on_csv(MODEL_HEADER, WALK).table
    assert table.legal.tolist() == [[True, True], [True, False], [False, False]]
    assert np.isnan(table.q[1, 1])


def test_value_averages_over_start_states_or_all_nonterminal_states():
    assert train_on_csv(MODEL_HEADER, WALK, gamma=1, start_states=["a"]).report.value == pytest.approx(7)
    assert train_on_csv(MODEL_HEADER, WALK, gamma=1).report.value == pytest.approx(7.5)


@pytest.mark.parametrize("start", ["end", "nowhere", [1, 2]])
def test_start_state_must_have_rows(start):
    with pytest.raises(Invalid, match="start_states"):
        train_on_csv(MODEL_HEADER, WALK, start_states=[start])


def test_step_limit_truncates_the_return_but_not_the_value():
    report = train_on_csv(MODEL_HEADER, WALK, gamma=1, start_states=["a"], max_episode_steps=2).report
    assert (report.value, report.mean_return) == pytest.approx((7, 3.5))


def test_learner_runs_on_a_model_and_can_warm_start():
    first = train_on_csv(MODEL_HEADER, WALK, algorithm="double_q", steps=20_000)
    second = train_on_csv(MODEL_HEADER, WALK, algorithm="double_q", steps=100, previous=first.table)
    assert (first.report.algorithm, get_action(first, "a"), get_action(second, "a")) == (
        "double_q",
        "go",
        "go",
    )
    assert second.table.visits.sum() == 20_100


def test_probabilities_must_sum_to_one():
    with pytest.raises(InvalidRows, match=r"sum to 0\.5"):
        train_on_csv(MODEL_HEADER, WALK[:3])


def test_states_in_one_bin_are_averaged_and_an_empty_bin_is_unknown():
    result = train_on_csv(MODEL_HEADER, ["1,go,1,2,50", "3,go,1,4,50"], bins=[[5, 20]])
    assert get_value(result, 4.5) == 3
    assert (get_action(result, 10), get_action(result, 99)) == ("unknown", "terminal")


def test_only_observed_combinations_are_states():
    header = "stock,day,action,probability,reward,next_stock,next_day"
    lines = ["1,mon,buy,1,1,2,tue", "2,tue,sell,1,5,0,wed"]
    table = train_policy(parse_csv(header, lines, state="stock,day", next_state="next_stock,next_day")).table
    assert table.states.decode() == [[0, "wed"], [1, "mon"], [2, "tue"]]
    assert table.states.encode({"day": "tue", "stock": 2})[1] == 2


def test_letter_case_mismatch_does_not_create_a_terminal_state():
    with pytest.raises(InvalidRows, match="'good' has no rows, and differs from 'Good' only in letter case"):
        train_on_csv(MODEL_HEADER, ["Good,run,1,10,Worn", "Worn,fix,1,-1,good"])
    assert get_value(train_on_csv(f"{MODEL_HEADER},terminated", ["A,go,1,3,a,1"]), "A") == 3


def test_ignored_synonym_of_probability_gets_a_note():
    result = train_on_csv("state,action,prob,reward,next_state,done", ["a,x,.9,0,b,1", "a,x,.1,100,c,1"])
    assert "?probability=prob" in result.report.notes[-1]
