"""Training and evaluation through a vector entry point."""

import pytest

from qdepot.errors import Invalid
from qdepot.policy import serialization
from qdepot.rl.monitor import Monitor

CYCLE_VALUE = (0.5 + 2 * 0.5**2) / (1 - 0.5**3)
CYCLE_REQUEST = {"bins": [[]], "gamma": 0.5, "steps": 4000}


class CheckpointRecorder(Monitor):
    def __init__(self, checkpoint=None):
        self.initial_checkpoint, self.checkpoints = checkpoint, []

    def offer_checkpoint(self, make):
        self.checkpoints.append(make())


@pytest.fixture
def early_batches(monkeypatch):
    """Use the vector environment from the first stage, and evaluate on few episodes."""
    monkeypatch.setattr("qdepot.rl.simulator.samplers._MIN_STEPS_PER_ENV", 50)
    monkeypatch.setattr("qdepot.rl.simulator.monte_carlo._FIRST_BATCH_STEPS", 1)
    monkeypatch.setattr("qdepot.training.simulator._get_evaluation_budget", lambda _: 2000)


@pytest.mark.parametrize("autoreset_index", range(3), ids=["next_step", "same_step", "disabled"])
def test_resets_are_not_transitions_and_truncation_bootstraps(train, early_batches, autoreset_index):
    result = train("Cycle-v0", env_args={"autoreset_index": autoreset_index}, **CYCLE_REQUEST)
    assert result.table.q[0] == pytest.approx([0, CYCLE_VALUE])
    assert (result.report.value, result.report.mean_return) == pytest.approx((CYCLE_VALUE, 7))
    assert (result.report.steps, result.table.visits.sum(), result.report.notes) == (4000, 4000, [])


@pytest.mark.parametrize(("fault_index", "message"), [(1, "outside its space"), (2, "reward of nan")])
def test_invalid_vector_output_fails_the_job(train, early_batches, fault_index, message):
    with pytest.raises(Invalid, match=message):
        train("Cycle-v0", env_args={"fault_index": fault_index}, **CYCLE_REQUEST)


def test_unusable_vector_entry_point_is_skipped_with_a_note(train, short_evaluation):
    report = train("Cycle-v0", env_args={"fault_index": 3}, **CYCLE_REQUEST).report
    assert report.mean_return == 7 and "unexpected keyword argument" in report.notes[0]


def test_forbidden_action_is_never_taken_in_a_batch(train, early_batches):
    result = train("Cycle-v0", forbid=[{"action": 1, "when": {"position": 7}}], **CYCLE_REQUEST)
    assert result.table.visits[2, 1] == 0 and result.report.mean_return == 1


def test_resumed_vector_run_equals_an_uninterrupted_run_and_comparisons_are_paired(train, early_batches):
    request, recorder = {"steps": 9000, "max_episode_steps": 60}, CheckpointRecorder()
    uninterrupted = train("CartPole-v1", monitor=recorder, **request)
    resumed = train("CartPole-v1", monitor=CheckpointRecorder(recorder.checkpoints[1]), **request)
    assert serialization.serialize_table(resumed.table) == serialization.serialize_table(uninterrupted.table)
    assert resumed.curve == uninterrupted.curve
    same = resumed.compare(resumed.table)
    assert same.candidate == same.baseline and same.margin < 1e-6
