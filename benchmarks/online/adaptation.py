"""A multi-step problem, and a change of the best action: python -m benchmarks.online.adaptation"""

from collections.abc import Iterator

import numpy as np

from benchmarks.online.driver import (
    iterate_batches,
    send_rewards,
    to_action_indices,
    to_states,
    wait_for_loop,
)
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.wide.episodic import TrialConversion
from benchmarks.wide.simulator import drop_latent_columns
from qdepot import Client
from tests.support.service import run_temporary_service

RECOVERED_SHARE = 0.8
EPISODE_GROWTH = 0.4
"""The loop's default of 0.1 would need three times as many jobs, which take seconds each."""


def measure_episodes(client: Client, episode_count: int = 8000) -> BenchmarkResult:
    """Every episode of this simulator has the same length, so a batch of them runs in lockstep."""
    simulator, rng = TrialConversion(), np.random.default_rng(1)
    policy, names, returns = simulator.name, simulator.action_names, []
    features = list(drop_latent_columns(simulator.sample_states(1, rng)))
    train = {"gamma": 1, "retrain_growth": EPISODE_GROWTH}
    client.start_online(policy, features=features, actions=names, default_reward=None, train=train)
    for episodes in iterate_batches(episode_count, minimum=100, growth=EPISODE_GROWTH):
        wait_for_loop(client, policy)
        ids = range(episodes.start, episodes.stop)
        states, steps = simulator.sample_states(len(ids), rng), []
        for _ in range(simulator.max_steps):
            batch = client.decisions(policy, to_states(states), episodes=ids)
            steps.append((batch, step := simulator.step(states, to_action_indices(batch, names), rng)))
            states = step.next_states
        columns = zip(
            *((batch.decision_ids, step.rewards, step.terminated) for batch, step in steps), strict=True
        )
        send_rewards(client, policy, *map(np.concatenate, columns))
        returns += sum(step.expected_rewards for _, step in steps).tolist()
    uniform = simulator.evaluate_policy(lambda columns: rng.integers(len(names), size=len(columns["week"])))
    regrets = (simulator.evaluate_optimum() - np.array(returns)) / (simulator.evaluate_optimum() - uniform)
    return BenchmarkResult(
        f"Regret relative to uniform choice, {episode_count:,} episodes of 6 steps, 8 features",
        f"{regrets.mean():.2f}; {regrets[-episode_count // 5 :].mean():.2f} in the last fifth",
    )


def measure_recovery(client: Client, seed: int, change_at: int = 20_000, batch_size: int = 1000) -> float:
    """Return the decisions from the change until a batch gives each segment its new best action."""
    policy, names, rng = f"change-{seed}", tuple("abcde"), np.random.default_rng(seed)
    client.start_online(policy, features=["segment"], actions=names, default_reward=None)
    for start in range(0, 4 * change_at, batch_size):
        segments = rng.integers(3, size=batch_size)
        batch = client.decisions(policy, segments)
        is_best = to_action_indices(batch, names) == segments + 2 * (start >= change_at)
        if start >= change_at and is_best.mean() >= RECOVERED_SHARE:
            return start - change_at
        send_rewards(client, policy, batch.decision_ids, rng.random(batch_size) < np.where(is_best, 0.5, 0.3))
        wait_for_loop(client, policy)
    return np.inf


def measure() -> Iterator[BenchmarkResult]:
    with run_temporary_service(web_workers=1, job_workers=1) as service:
        client = Client(service.url, timeout=120)
        yield measure_episodes(client)
        counts = sorted(measure_recovery(client, seed) for seed in (1, 2, 3))
        yield BenchmarkResult(
            f"Decisions until the new best action has {RECOVERED_SHARE:.0%}, after a change at 20,000; "
            "3 segments, 5 actions, rates 0.5 and 0.3",
            f"median {counts[1]:,.0f}, at most {counts[-1]:,.0f} in 3 runs",
        )


if __name__ == "__main__":
    print_results(measure())
