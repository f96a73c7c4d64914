import numpy as np
import pytest

import qdepot
from qdepot import limits
from qdepot.errors import Invalid, TooLarge


def play_stake(capital, stake):
    for probability, outcome in ((0.4, capital + stake), (0.6, capital - stake)):
        yield probability, outcome, float(outcome == 100), outcome in (0, 100)


def test_the_gamblers_problem_has_its_known_values(client, name):
    rows = qdepot.build_model(play_stake, [25], lambda capital: range(1, min(capital, 100 - capital) + 1))
    client.upload(name, rows)
    client.train(dataset=name, policy=name, gamma=1)
    assert client.actions(name, [25, 50, 75]).values == pytest.approx([0.16, 0.4, 0.64], abs=1e-6)


@pytest.mark.parametrize("start", [[0], np.zeros(1, int), {0: 0}])
def test_step_may_modify_its_state_and_a_state_without_actions_is_terminal(start):
    def step(state, action):
        state[0] += 1
        return [(1, state, 1, False), (0, start, 9, True)] if state[0] <= 2 and action == "go" else None

    rows = qdepot.build_model(step, [start], iter(["go", "illegal"]))
    assert [(r["state"][0], r["next_state"][0], r["terminated"]) for r in rows] == [
        (0, 1, False),
        (1, 2, True),
    ]


def test_an_unbounded_model_stops_at_each_limit(monkeypatch):
    def step(state, action):
        return [(1, state + action, 0, False)]

    with pytest.raises(TooLarge, match="max_rows=100 after 52 states"):
        qdepot.build_model(step, [0], [1, 2], max_rows=100)
    monkeypatch.setattr(limits, "TABLE_CELLS", 50)
    with pytest.raises(TooLarge, match="50 cells"):
        qdepot.build_model(step, [0], [1, 2])


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([(0.5, 0, 0, True)], r"step\(0, 'a'\) sum to 0.5"),
        ((1, 0, 0, True), "Return a list"),
        ([(-1, 0, 0, True)], "outside the range"),
        ([(1, 0, float("nan"), True)], "not finite"),
        ([], "no transitions"),
    ],
)
def test_invalid_outcomes_are_named(outcomes, cause):
    with pytest.raises(Invalid, match=cause):
        qdepot.build_model(lambda *_: outcomes, [0], ["a"])


def test_an_exception_in_step_notes_its_arguments():
    with pytest.raises(ZeroDivisionError, match=r"In step\(3, 0\)"):
        qdepot.build_model(lambda state, action: state / action, [3], [0])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_is_shown_only_on_a_terminal(is_terminal, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    qdepot.build_model(play_stake, [50], [50])
    output = capsys.readouterr()
    assert ("states found so far" in output.err, bool(output.err), output.out) == (
        is_terminal,
        is_terminal,
        "",
    )
