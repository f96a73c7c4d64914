"""Training on rows whose propensities come from adaptive exploration."""

from dataclasses import replace

import numpy as np
import pytest

from qdepot.data.builder import encode_memory_rows
from qdepot.data.codec import decode_transitions
from qdepot.schemas.training import TrainRequest
from qdepot.training.exploration import prepare_for_exploration
from qdepot.training.transitions import train_on_transitions
from qdepot.training.types import TrainingInput
from tests.support.storage import make_table


def compute_posterior(takes_b, propensities, rewards, adjustment):
    schema, chunks = encode_memory_rows(
        None,
        state_names=["segment"],
        states=["x"] * len(rewards),
        actions=np.where(takes_b, "b", "a").tolist(),
        rewards=rewards,
        propensities=propensities,
        times=np.arange(len(rewards), dtype=float),
    )
    job = TrainingInput(TrainRequest(dataset="rows", adjustment=adjustment), seed=0)
    mean, std = train_on_transitions(decode_transitions(schema, chunks), job).posterior
    return mean[0], std[0]


@pytest.mark.parametrize("adjustment", ["doubly_robust", "regression"])
def test_few_late_rows_do_not_outweigh_the_early_exploration(adjustment):
    """Plain inverse propensities would leave b an effective sample of about 90 rows, and not 1,080."""
    probability, errors = np.where(np.arange(10_000) < 2000, 0.5, 0.01), []
    # One log in about eight shows a time trend by chance, and `doubly_robust` then reweights by time.
    for rng in map(np.random.default_rng, range(5)):
        takes_b = rng.random(10_000) < probability
        propensities = np.where(takes_b, probability, 1 - probability)
        errors.append(compute_posterior(takes_b, propensities, rng.normal(-0.5 * takes_b), adjustment)[1][1])
    assert np.median(errors) < 0.04


@pytest.mark.parametrize("adjustment", ["doubly_robust", "regression"])
def test_holdout_rule_that_sees_a_hidden_column_does_not_mislead(adjustment):
    """The old rule gives b to members, who earn 2 more with any action. b is worse by 0.5."""
    rng = np.random.default_rng(1)
    is_member, is_holdout, is_explored = rng.random((3, 20_000)) < [[0.5], [0.1], [0.015]]
    takes_b = np.where(is_holdout, is_member, is_explored)
    propensities = np.where(is_holdout, 1, np.where(takes_b, 0.015, 0.985))
    rewards = rng.normal(2 * is_member - 0.5 * takes_b)
    assert rewards[takes_b].mean() > rewards[~takes_b].mean()
    mean, _ = compute_posterior(takes_b, propensities, rewards, adjustment)
    assert mean[1] - mean[0] == pytest.approx(-0.5, abs=0.25)


def test_fall_of_the_dominant_action_is_not_taken_for_a_fall_of_all_actions():
    """b has too few rows to show that it did not fall too, so a must lose its lead."""
    rng = np.random.default_rng(2)
    takes_b, is_late = rng.random(12_000) < 0.006, np.arange(12_000) >= 10_000
    rewards = rng.random(12_000) < np.where(takes_b | is_late, 0.3, 0.5)
    mean, std = compute_posterior(takes_b, np.where(takes_b, 0.006, 0.994), rewards, "regression")
    assert mean[0] < 0.4 and mean[0] - mean[1] < 2 * std[1]


def test_retrained_version_keeps_the_live_action_mask():
    live = make_table(2)
    live = replace(live, legal=np.array([[True, False], [True, True]])).with_q_values(live.q)
    rows = {"states": [0, 0, 1, 1, 5], "actions": [0, 1, 0, 1, 1], "rewards": [0, 9, 0, 9, 9]}
    transitions = decode_transitions(*encode_memory_rows(None, state_names=[None], **rows))
    result = train_on_transitions(transitions, TrainingInput(TrainRequest(dataset="rows"), seed=0))
    table = prepare_for_exploration(result, live).table
    assert table.legal.tolist() == [[True, False], [True, True], [True, True]]
    assert table.policy.tolist() == [0, 1, 1] and table.posterior.shape == (2, 3, 2)
