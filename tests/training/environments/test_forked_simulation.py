"""Simulation in forked processes, and the faster equivalents of library calls."""

import multiprocessing
import os
import time

import gymnasium
import numpy as np
import pytest

from qdepot.errors import Invalid
from qdepot.policy.serialization import serialize_table
from qdepot.rl.simulator import model_based, shards
from qdepot.training.gym_fast_paths import FastChoiceGenerator, install_fast_action_space
from tests.support import reference_evaluation
from tests.support.monitors import RecordingMonitor

FICKLE_TAXI = {"env": "Taxi-v4", "env_args": {"fickle_passenger": True}}


@pytest.fixture
def shard_counts(monkeypatch, short_evaluation):
    """Shard even the first stage, and record the shard count of each."""
    counts = []

    def record_count(run_shard, count, on_progress):
        counts.append(count)
        return shards.run_shards(run_shard, count, on_progress)

    monkeypatch.setattr(shards, "_MIN_STEPS_BY_SHARD_COUNT", {2: 2000})
    monkeypatch.setattr(model_based, "run_shards", record_count)
    return counts


def test_sharded_run_meets_its_budget_keeps_masks_and_resumes_exactly(train, shard_counts):
    first = RecordingMonitor()
    result = train(monitor=first, steps=5001, **FICKLE_TAXI)
    assert shard_counts == [2, 2]
    assert result.report.steps == result.table.visits.sum() == 5001
    visited = result.table.visits.sum(axis=1) > 0
    assert not result.table.legal[visited].all(axis=1).any()
    resumed = train(monitor=RecordingMonitor(first.checkpoints[0]), steps=5001, **FICKLE_TAXI)
    assert serialize_table(resumed.table) == serialize_table(result.table)


@pytest.mark.parametrize(("metadata", "expected"), [({}, []), ({"fork_safe": True}, [2])])
def test_plugin_is_forked_only_if_it_declares_that_safe(train, shard_counts, monkeypatch, metadata, expected):
    monkeypatch.setattr(
        gymnasium.spec("Continuing-v0").entry_point, "metadata", {"render_modes": []} | metadata
    )
    assert train("Continuing-v0", steps=2000).table.q.argmax(axis=1).tolist() == [1, 1]
    assert shard_counts == expected


def raise_invalid():
    raise Invalid("The reward is NaN.")


@pytest.mark.parametrize(
    ("fail", "error_class", "message"),
    [
        (raise_invalid, Invalid, "The reward is NaN"),
        (lambda: 1 / 0, RuntimeError, "ZeroDivisionError"),
        (lambda: os._exit(3), RuntimeError, "exited without a result"),
    ],
)
def test_failed_shard_raises_and_stops_the_others(fail, error_class, message):
    children = multiprocessing.active_children()
    with pytest.raises(error_class, match=message):
        shards.run_shards(lambda index: time.sleep(600) if index else fail(), 2, lambda: None)
    assert multiprocessing.active_children() == children


def test_fast_choice_has_the_distribution_and_types_of_numpy():
    fast, plain = FastChoiceGenerator(np.random.PCG64(0)), np.random.default_rng(0)
    assert (fast.choice([1, 2], 5, p=[0.3, 0.7]) == plain.choice([1, 2], 5, p=[0.3, 0.7])).all()
    for options in ([1, 2], ("a", "b"), [1, 2.5], [(0, 1), (2, 3)], 7):
        assert type(fast.choice(options)) is type(plain.choice(options))
    counts = np.bincount([fast.choice([0, 1, 2, 2]) for _ in range(8000)])
    assert counts == pytest.approx([2000, 2000, 4000], abs=150)
    with pytest.raises(ValueError, match="empty"):
        fast.choice([])


def test_fast_action_space_equals_the_original():
    env = gymnasium.make("MountainCar-v0").unwrapped
    env.action_space = original = gymnasium.spaces.Discrete(3, start=-1)
    install_fast_action_space(env)
    assert env.action_space is not original and env.action_space == original
    values = [*range(-3, 4), np.int64(1), np.array(1), 1.0, True, "1", None]
    assert [*map(env.action_space.contains, values)] == [*map(original.contains, values)]


@pytest.mark.slow
def test_blackjack_is_near_optimal_with_default_settings(train):
    assert reference_evaluation.compute_blackjack_return(train("Blackjack-v1").table) > -0.047
