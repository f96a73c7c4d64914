from dataclasses import replace

import numpy as np
import pytest

from benchmarks.logs import reference_mdps
from benchmarks.logs.reference_mdps import train_policy
from qdepot.catalogue.catalogue import Catalogue
from qdepot.data.transitions import CategoricalColumn, Transitions
from qdepot.errors import Invalid
from qdepot.schemas.training import TrainRequest
from qdepot.training.environment import train_on_environment
from qdepot.training.types import TrainingInput
from tests.support.csv_training import LOG_HEADER, MODEL_HEADER, parse_csv, run_gate, train_on_csv
from tests.support.uploads import import_table

INVENTORY = reference_mdps.make_inventory_mdp()
CHAIN = [f"{state},{action},1,{reward},{state + 1}" for state in range(6) for action, reward in ("a1", "b2")]


def train_environment(env, **request):
    return train_on_environment(TrainingInput(TrainRequest(env=env, **request), seed=0), Catalogue())


def import_csv(text):
    return import_table(text)


def make_bandit_lines(states, copies=20, actions="xy"):
    return [f"{state},{action},{int(action == 'y')},end,1" for state in states for action in actions] * copies


def get_rejection_reason(result, live, transitions=None):
    decision = run_gate(result, live, transitions)
    assert not decision.promote, decision.reason
    return decision.reason


def test_identical_policy_is_promoted():
    rows = INVENTORY.sample_log(3000, 0)
    assert run_gate(train_policy(rows, seed=1), train_policy(rows).table).promote
    assert run_gate(train_on_csv(MODEL_HEADER, CHAIN), train_on_csv(MODEL_HEADER, CHAIN).table).promote


def test_new_labels_are_compatible():
    assert run_gate(
        train_on_csv(LOG_HEADER, make_bandit_lines("abc", actions="wxy")),
        train_on_csv(LOG_HEADER, make_bandit_lines("ab")).table,
    ).promote


@pytest.mark.parametrize(
    "mdp", [INVENTORY, reference_mdps.make_noise_mdp(), reference_mdps.make_payment_mdp()]
)
def test_growing_log_is_promoted_on_evidence_and_the_live_version_keeps_up(mdp):
    live, promotion_count = train_policy(mdp.sample_log(400, 0), gamma=mdp.gamma).table, 0
    for row_count in range(800, 6001, 400):
        result = train_policy(mdp.sample_log(row_count, 0), gamma=mdp.gamma)
        comparison = result.compare(live)
        assert comparison.candidate >= comparison.baseline - comparison.margin
        promote = run_gate(result, live).promote
        assert promote == (comparison.candidate >= comparison.baseline)
        live, promotion_count = (result.table, promotion_count + 1) if promote else (live, promotion_count)
    live_value, newest_value = (
        mdp.compute_mean_value(mdp.get_served_policy(t)) for t in (live, result.table)
    )
    assert promotion_count >= 5
    assert live_value >= newest_value - 0.05 * abs(newest_value)


def test_overfitted_policy_is_evaluated_on_held_out_rows():
    mdp = replace(reference_mdps.make_random_mdp(), epsilon=1)
    live = train_policy(mdp.sample_log(100_000, 0), gamma=mdp.gamma).table
    noisy = train_policy(replace(mdp, noise=1.5).sample_log(1000, 1), gamma=mdp.gamma)
    comparison = noisy.compare(live)
    assert comparison.candidate < comparison.baseline
    assert noisy.report.value == comparison.candidate


def test_worse_policy_from_a_short_log_is_rejected():
    mdp = reference_mdps.make_routing_mdp()
    live = train_policy(mdp.sample_log(20_000, 0), gamma=1).table
    for seed in range(1, 6):
        reason = get_rejection_reason(train_policy(mdp.sample_log(3000, seed), gamma=1), live)
        assert "The difference is -" in reason and "95% interval" in reason


def test_undertrained_learner_is_rejected():
    rows = INVENTORY.sample_log(20_000, 0)
    reason = get_rejection_reason(
        train_policy(rows, algorithm="q_learning", steps=30), train_policy(rows).table
    )
    assert reason.startswith("It does worse than the live version: its value is")
    assert "not fitted to" in reason


def test_candidate_is_better_after_the_rewards_change():
    changed = [f"a,{action},{int(action == 'x')},end,1" for action in "xy"] * 20
    assert (
        "better"
        in run_gate(
            train_on_csv(LOG_HEADER, changed), train_on_csv(LOG_HEADER, make_bandit_lines("a")).table
        ).reason
    )


def test_partial_upload_is_rejected_for_lost_states():
    assert "2 of the 4 states" in get_rejection_reason(
        train_on_csv(LOG_HEADER, make_bandit_lines("ab")),
        train_on_csv(LOG_HEADER, make_bandit_lines("abcd")).table,
    )
    assert "3 of the 6 states" in get_rejection_reason(
        train_on_csv(MODEL_HEADER, CHAIN[:6]), train_on_csv(MODEL_HEADER, CHAIN).table
    )


def test_losing_a_rare_state_is_allowed_but_not_a_frequent_one():
    common = make_bandit_lines("a", 2000)
    assert run_gate(
        train_on_csv(LOG_HEADER, common), train_on_csv(LOG_HEADER, common + make_bandit_lines("z", 1)).table
    ).promote
    assert "'z'" in get_rejection_reason(
        train_on_csv(LOG_HEADER, common), train_on_csv(LOG_HEADER, common + make_bandit_lines("z", 20)).table
    )


def test_lost_action_is_incompatible():
    assert "without 'y'" in get_rejection_reason(
        train_on_csv(LOG_HEADER, make_bandit_lines("a", actions="x")),
        train_on_csv(LOG_HEADER, make_bandit_lines("a")).table,
    )


def test_log_without_the_live_actions_is_rejected():
    unsupported = make_bandit_lines("ab", actions="x") + make_bandit_lines("c")
    assert "never shows" in get_rejection_reason(
        train_on_csv(LOG_HEADER, unsupported), train_on_csv(LOG_HEADER, make_bandit_lines("abc")).table
    )


def test_different_features_are_incompatible():
    header = "stock,day,action,reward,episode,terminated"
    one, two = (
        train_policy(parse_csv(header, ["1,mon,x,1,e,1"], state=names)) for names in ("stock", "stock,day")
    )
    assert "another state space" in get_rejection_reason(two, one.table)


def test_different_edges_are_compatible_but_unbinned_features_are_not():
    lines = [f"{amount},x,1,,1" for amount in (3, 8, 30, 80)] * 20
    live = train_on_csv(LOG_HEADER, lines, bins=[[10]]).table
    assert run_gate(
        train_on_csv(LOG_HEADER, lines, bins=[[2, 5, 20, 50]]), live, parse_csv(LOG_HEADER, lines)
    ).promote
    assert "another state space" in get_rejection_reason(train_on_csv(LOG_HEADER, lines), live)


@pytest.mark.parametrize("header", [LOG_HEADER, "state,action,reward,next_state,terminated,probability"])
@pytest.mark.parametrize("edges", [[100], [1], [2, 60]])
def test_different_edges_are_compared_on_raw_values(header, edges):
    lines = [f"{amount},{row},,1" for amount in (5, 50) for row in (f"retry,{amount * 0.3 - 3}", "stop,0")]
    lines = lines * 50 if header == LOG_HEADER else [f"{line},1" for line in lines]
    fine, coarse = (train_on_csv(header, lines, bins=[chosen]) for chosen in ([10], edges))
    rows = parse_csv(header, lines)
    assert "its value is 5.25 against 6," in get_rejection_reason(coarse, fine.table, rows)
    assert (
        "better than the live version: its value is 6 against 5.25,"
        in run_gate(fine, coarse.table, rows).reason
    )


@pytest.mark.parametrize("seed", range(3))
def test_coarser_edges_are_rejected_and_equivalent_edges_promoted_on_a_noisy_log(seed):
    rows = INVENTORY.sample_log(20_000, seed)
    live = train_policy(rows, bins=[[1, 2, 3, 4, 6, 9, 13]]).table
    assert "does worse" in get_rejection_reason(train_policy(rows, bins=[[10]]), live, rows)
    assert run_gate(train_policy(rows, bins=[[1, 2, 3, 4, 6, 10, 15]]), live, rows).promote


def test_sparse_bin_does_not_mask_a_loss_in_dense_bins():
    lines = [
        f"{amount},{row},,1" for amount in (5, 50) for row in (f"retry,{amount * 0.3 - 3}", "stop,0")
    ] * 2000
    lines += ["900,retry,900,,1", "900,retry,-3,,1", "900,stop,0,,1", "900,stop,0,,1"]
    assert "does worse" in get_rejection_reason(
        train_on_csv(LOG_HEADER, lines, bins=[[500]]),
        train_on_csv(LOG_HEADER, lines, bins=[[10]]).table,
        parse_csv(LOG_HEADER, lines),
    )


@pytest.mark.parametrize("seed", range(4))
def test_sparse_cells_between_close_edges_do_not_affect_the_gate(seed):
    rng = np.random.default_rng(seed)
    action, (state_codes, next_codes) = (
        rng.integers(3, size=3000),
        rng.integers(1000, size=(2, 2, 3000), dtype=np.int32),
    )
    reward = np.choose(action, [500, *state_codes]) + 1000 + 300 * rng.standard_normal(3000)
    state, next_state = (
        tuple(CategoricalColumn(np.arange(1000), codes) for codes in side)
        for side in (state_codes, next_codes)
    )
    rows = Transitions(
        ("x", "y"),
        state,
        CategoricalColumn(np.arange(3), action.astype(np.int32)),
        reward,
        next_state,
        action < 0,
    )
    nine, ten = (train_policy(rows, bins=[np.linspace(0, 1000, n + 1)[1:-1].tolist()] * 2) for n in (9, 10))
    comparison = ten.compare(nine.table, rows)
    assert abs(comparison.candidate - comparison.baseline) < comparison.margin < 0.03 * comparison.baseline
    assert "does worse" in get_rejection_reason(train_policy(rows, bins=[[990], [990]]), ten.table, rows)


def test_fallback_may_change_but_is_required_while_states_can_be_unknown():
    live = train_on_csv(LOG_HEADER, make_bandit_lines("a"), fallback_action="x").table
    assert "no fallback_action" in get_rejection_reason(
        train_on_csv(LOG_HEADER, make_bandit_lines("a")), live
    )
    assert run_gate(train_on_csv(LOG_HEADER, make_bandit_lines("a"), fallback_action="y"), live).promote
    assert run_gate(
        train_environment("Taxi-v4"), train_environment("Taxi-v4", fallback_action=0).table
    ).promote


def test_losing_any_state_of_an_imported_table_is_rejected():
    live = import_csv("state,x,y\na,1,0\nb,0,1\nend,0,0")
    assert run_gate(train_on_csv(LOG_HEADER, make_bandit_lines("ab")), live).promote
    assert "'b'" in get_rejection_reason(train_on_csv(LOG_HEADER, make_bandit_lines("a")), live)


def test_imported_table_may_have_values_in_terminal_states():
    values = np.random.default_rng(0).random((16, 4))
    live = import_csv(
        "\n".join(["state,0,1,2,3", *(f"{s},{','.join(map(str, q))}" for s, q in enumerate(values))])
    )
    assert run_gate(train_environment("FrozenLake-v1", algorithm="value_iteration"), live).promote


def test_different_environment_is_incompatible():
    lake, large, taxi = (
        train_environment(env, algorithm="value_iteration")
        for env in ("FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4")
    )
    assert "0 to 63" in get_rejection_reason(large, lake.table)
    assert "another state space" in get_rejection_reason(lake, taxi.table)


def test_comparison_on_a_model_is_exact():
    solved = train_environment("FrozenLake-v1", algorithm="value_iteration")
    undertrained = train_environment("FrozenLake-v1", steps=300)
    assert "against 0.542026, evaluated exactly" in get_rejection_reason(undertrained, solved.table)
    assert run_gate(solved, undertrained.table).promote


def test_warm_start_from_an_incompatible_table_is_rejected():
    training_input = TrainingInput(
        TrainRequest(env="FrozenLake-v1", policy="p", from_version=1), 0, train_environment("Taxi-v4").table
    )
    with pytest.raises(Invalid, match="another kind"):
        train_on_environment(training_input, Catalogue())


def test_fallback_accepts_an_action_name():
    assert train_environment("Taxi-v4", fallback_action="north").table.fallback_action == 1
