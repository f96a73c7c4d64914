"""Regret from a cold start against Vowpal Wabbit: python -m benchmarks.online.regret [DECISIONS [SEED...]]"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.online.driver import (
    iterate_batches,
    send_rewards,
    to_action_indices,
    to_states,
    wait_for_loop,
)
from benchmarks.online.simulators import RandomOffers
from benchmarks.peers import create_peer_environment
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.wide.simulator import Columns, Simulator
from qdepot import Client
from tests.support.service import run_temporary_service


def measure_loop_regret(
    client: Client, simulator: Simulator, states: Columns, means: np.ndarray, rewards: np.ndarray
) -> float:
    """`means` and `rewards` have shape (n_decisions, n_actions)."""
    policy, names, json_states, regret = simulator.name, simulator.action_names, to_states(states), 0.0
    client.start_online(policy, features=list(states), actions=names, default_reward=None)
    for rows in iterate_batches(len(means)):
        wait_for_loop(client, policy)
        batch = client.decisions(policy, json_states[rows])
        cells = np.arange(rows.start, rows.stop), to_action_indices(batch, names)
        send_rewards(client, policy, batch.decision_ids, rewards[cells])
        regret += float((means[rows].max(axis=1) - means[cells]).sum())
    return regret


def format_contexts(states: Columns) -> list[str]:
    tokens = []
    for name, values in states.items():
        if values.dtype.kind == "f":
            scores = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))
            tokens.append([f"{name}:{score:.3f}" for score in scores.tolist()])
            deciles = np.nanquantile(values, np.arange(1, 10) / 10)
            values = np.where(np.isnan(values), -1, deciles.searchsorted(values))
        tokens.append([f"{name}={value}" for value in values.tolist()])
    return [" ".join(row) for row in zip(*tokens, strict=True)]


def measure(decision_count: int = 100_000, seeds: Sequence[int] = (1,)) -> Iterator[BenchmarkResult]:
    python = create_peer_environment("vowpalwabbit", "vowpalwabbit", "numpy")
    script = Path(__file__).with_name("peer_vowpal_wabbit.py")
    with (
        run_temporary_service(web_workers=1, job_workers=1) as service,
        tempfile.TemporaryDirectory() as directory,
    ):
        for seed in seeds:
            simulator, rng = RandomOffers(seed), np.random.default_rng([seed, 1])
            states = simulator.sample_states(decision_count, rng)
            means = simulator.compute_expected_rewards(states)
            rewards = (rng.random((decision_count, 1)) < means).astype(float)
            np.savez(
                path := Path(directory, "problem.npz"),
                contexts=format_contexts(states),
                means=means,
                rewards=rewards,
            )
            with subprocess.Popen([python, script, path], stdout=subprocess.PIPE) as peer:
                regret = measure_loop_regret(
                    Client(service.url, timeout=120), simulator, states, means, rewards
                )
                peer_regrets = json.loads(peer.communicate()[0])
            uniform, best = (means.max(axis=1) - means.mean(axis=1)).sum(), min(peer_regrets.values())
            yield BenchmarkResult(
                f"Regret relative to uniform choice, {decision_count:,} decisions, `{simulator.name}`",
                f"{regret / uniform:.2f}",
                f"Vowpal Wabbit {best / uniform:.2f} to {max(peer_regrets.values()) / uniform:.2f}",
                "half of its best",
                regret <= best / 2,
            )


if __name__ == "__main__":
    count, *seeds = map(int, sys.argv[1:] or [100_000])
    print_results(measure(count, seeds or (1,)))
