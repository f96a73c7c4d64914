"""Keeps the best policies of a run: with non-Markov states such as bins, a later policy can be worse."""

from dataclasses import dataclass, replace

import numpy as np

from qdepot.rl.monitor import Checkpoint
from qdepot.rl.simulator.monte_carlo import compute_margin
from qdepot.rl.simulator.rollouts import SparseQPolicy
from qdepot.rl.simulator.run import RngStream, SimulatorRun

_MAX_SNAPSHOTS = 4
_CHECKPOINT_KEYS = ("snapshot_{}_states", "snapshot_{}_q", "snapshot_{}_policy")


@dataclass(frozen=True, eq=False)
class Snapshot:
    policy: SparseQPolicy
    value: float
    steps: int


class BestSnapshots:
    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self.best: list[Snapshot] = []
        if checkpoint:
            for index, (value, steps) in enumerate(checkpoint["snapshots"].tolist()):
                states, q, actions = (checkpoint[key.format(index)] for key in _CHECKPOINT_KEYS)
                self.best.append(Snapshot(SparseQPolicy(states, q, actions), value, int(steps)))

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self.best = sorted([snapshot, *self.best], key=lambda kept: -kept.value)[:_MAX_SNAPSHOTS]

    def select_best(
        self, latest: Snapshot, perturbed: list[Snapshot], run: SimulatorRun, max_reward: float
    ) -> Snapshot:
        """Select on paired episodes. Without bins, only a significantly better snapshot replaces `latest`.

        With `perturbed` candidates, a short evaluation first eliminates most, as in successive halving.
        """
        binned = run.simulator.is_binned
        earlier = [s for s in self.best if s.steps != latest.steps and (binned or s.value > latest.value)]
        if not (earlier or perturbed):
            return latest
        earlier = [replace(s, policy=s.policy.fill_from(latest.policy)) for s in earlier]
        if binned and run.simulator.vector:  # Their values are from one large batch of paired episodes.
            return earlier[0] if earlier[0].value > latest.value else latest
        candidates = [latest, *earlier[: None if binned else 2]]
        rng, budget = run.make_rng(RngStream.SELECTION), min(run.cost // (50 if binned else 100), 50_000)
        if perturbed:
            candidates += perturbed
            screening = run.evaluator.evaluate_paired([s.policy for s in candidates], rng, budget // 4)
            ranking = np.argsort([-rollouts.value for rollouts in screening], kind="stable")
            candidates = [candidates[index] for index in ranking[: _MAX_SNAPSHOTS + 1]]
        results = run.evaluator.evaluate_paired([snapshot.policy for snapshot in candidates], rng, budget)
        best = int(np.argmax([rollouts.value for rollouts in results]))
        improvement = results[best].value - results[0].value
        if binned or not improvement:
            return candidates[best]
        # Rule of three: a reward that n episodes did not sample may still have a probability of up to 3 / n.
        unsampled = 3 * max(0, max_reward - results[0].steps["reward"].max()) / results[0].episodes
        is_significant = improvement > compute_margin(results[best], results[0]) + unsampled
        return candidates[best] if is_significant else latest

    def create_checkpoint(self) -> Checkpoint:
        checkpoint = {"snapshots": np.array([(snapshot.value, snapshot.steps) for snapshot in self.best])}
        for index, snapshot in enumerate(self.best):
            arrays = snapshot.policy.states, snapshot.policy.q, snapshot.policy.actions
            checkpoint.update(zip((key.format(index) for key in _CHECKPOINT_KEYS), arrays, strict=True))
        return checkpoint
