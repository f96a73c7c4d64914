import numpy as np
import pytest

from benchmarks.logs.reference_mdps import train_policy
from qdepot.catalogue.catalogue import Catalogue
from qdepot.errors import Invalid, NoAllowedAction
from qdepot.policy.selection import select_action
from qdepot.schemas.training import TrainRequest
from qdepot.training.environment import train_on_environment
from qdepot.training.types import TrainingInput
from tests.support.csv_training import MODEL_HEADER, get_action, get_value, parse_csv, run_gate, train_on_csv

# Running pays 10 and adds wear. A repair is free at low wear, and costs 30 from a wear of 0.6.
MACHINE_MODEL = [
    *("0,run,1,10,0.3", "0.3,run,1,10,0.6", "0.6,run,1,10,0.6"),
    *("0,repair,1,0,0", "0.3,repair,1,0,0", "0.6,repair,1,-30,0"),
]
NO_RUN_WHEN_WORN = [{"action": "run", "when": {"state": {"gte": 0.6}}}]
NOTHING_WHEN_WORN = [{"action": action, "when": {"state": 0.6}} for action in ("run", "repair")]


def train_machine(**request):
    return train_on_csv(MODEL_HEADER, MACHINE_MODEL, gamma=0.9, **request)


@pytest.mark.parametrize("options", [{}, {"algorithm": "q_learning"}, {"bins": [[0.2]]}, {"horizon": 300}])
def test_planning_anticipates_the_constraint(options):
    result = train_machine(forbid=NO_RUN_WHEN_WORN, **options)

    assert [get_action(result, wear) for wear in (0, 0.3, 0.6)] == ["run", "repair", "repair"]
    assert get_value(result, 0) == pytest.approx(10 / (1 - 0.81), rel=1e-2)
    assert get_action(train_machine(**options), 0.3) == "run"


@pytest.mark.parametrize("options", [{}, {"horizon": 4}])
def test_a_state_with_nothing_left_is_avoided_or_fails_the_job(options):
    with pytest.raises(Invalid, match=r"leave no action in state 0\.6"):
        train_machine(forbid=NOTHING_WHEN_WORN, **options)
    with pytest.raises(Invalid, match=r"such as 0\.6, and from the start state 0\.0 every policy"):
        train_machine(forbid=[*NOTHING_WHEN_WORN, {"action": "repair"}], start_states=[0], **options)

    result = train_machine(forbid=NOTHING_WHEN_WORN, start_states=[0], fallback_action="run", **options)
    assert get_action(result, 0.3) == "repair" and "never enters" in result.report.notes[0]
    with pytest.raises(NoAllowedAction, match=r"No action is left in state 0\.6"):
        select_action(result.table, 0.6)


def test_the_part_of_a_split_bin_without_rows_keeps_an_action():
    lines = ["a,0.1,run,1,5,a,0.1", "a,0.1,repair,1,1,a,0.1", "b,0.9,repair,1,1,b,0.9"]
    header = "line,wear,action,probability,reward,next_line,next_wear"
    transitions = parse_csv(header, lines, state="line,wear", next_state="next_line,next_wear")
    forbid = [{"action": "run", "when": {"wear": {"gt": 0.2}}}]
    result = train_policy(transitions, bins={"wear": [0.5]}, forbid=forbid)

    actions = [get_action(result, ["a", wear]) for wear in (0.2, 0.2000001, 0.5)]
    assert actions == ["run", "repair", "unknown"]


def test_actions_restricts_planning():
    assert get_value(train_machine(actions=["repair"]), 0.6) == pytest.approx(-30)


def test_a_simulator_never_takes_a_forbidden_action():
    forbid = [{"action": 1, "when": {"angle": {"lt": 0.0123}}}]
    request = TrainRequest(env="CartPole-v1", steps=1000, forbid=forbid)
    table = train_on_environment(TrainingInput(request, 0), Catalogue()).table

    is_forbidden = np.array(table.states.decode())[:, 2] < 0.0123
    assert table.visits[is_forbidden, 0].any() and table.visits[~is_forbidden, 1].any()
    assert not table.visits[is_forbidden, 1].any() and np.isnan(table.q[is_forbidden, 1]).all()


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        ({"forbid": [{"action": "runn"}]}, "Did you mean 'run'"),
        ({"forbid": [{"action": "run", "when": {"wear": 1}}]}, "features of the state are 'state'"),
        ({"forbid": [{"action": "run", "when": {"state": {"gt": 1, "lt": 0}}}]}, "no value of 'state'"),
        ({"actions": ["run", "fix"]}, "names the action 'fix'"),
        ({"actions": ["run"], "fallback_action": "repair"}, "not in actions"),
        ({"actions": ["run"], "forbid": [{"action": "run"}]}, "no action in any state"),
    ],
)
def test_a_constraint_that_is_likely_a_typo_is_rejected(request_fields, message):
    with pytest.raises(Invalid, match=message):
        train_machine(**request_fields)


def test_the_gate_promotes_a_new_constraint_despite_its_lower_value():
    decision = run_gate(train_machine(forbid=NO_RUN_WHEN_WORN), train_machine().table)

    assert decision.promote and "now forbidden, in 0.6" in decision.reason


@pytest.mark.parametrize(
    ("condition", "is_kept"),
    [({"gte": 0.6}, True), ({"gt": 0.5}, True), ({"gt": 0.6}, False), ({"in": [0.6]}, False), (None, False)],
)
def test_the_gate_rejects_a_weaker_constraint(condition, is_kept):
    forbid = condition and [{"action": "run", "when": {"state": condition}}]
    decision = run_gate(train_machine(forbid=forbid), train_machine(forbid=NO_RUN_WHEN_WORN).table)

    assert decision.promote == is_kept
    assert is_kept or '{"action":"run","when":{"state":{"gte":0.6}}}' in decision.reason


def test_the_gate_rejects_omitted_actions_but_not_a_longer_list():
    live = train_machine(actions=["repair"]).table

    assert not run_gate(train_machine(), live).promote
    assert run_gate(train_machine(actions=["repair", "run"]), live).promote
