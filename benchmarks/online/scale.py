"""Memory, latency and retraining time over many decisions: python -m benchmarks.online.scale [DECISIONS]"""

import statistics
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.online.driver import send_rewards, to_action_indices, wait_for_loop
from benchmarks.results import BenchmarkResult, print_results
from qdepot import Client
from tests.support.service import Service, run_temporary_service

POLICY, ACTIONS, BATCH_SIZE = "scale", tuple("abcde"), 5000


def measure_memory_mib(service: Service) -> float:
    """Exclude the trainers, which hold the rows during a job."""
    processes = set(service.list_processes()) - set(service.list_trainers())
    return sum(process.memory_info().rss for process in processes) / 2**20


def measure_results_ms(client: Client) -> float:
    def time_request() -> float:
        start_time = time.perf_counter()
        client.results(POLICY)
        return 1000 * (time.perf_counter() - start_time)

    return statistics.median(time_request() for _ in range(9))


def measure(decision_count: int = 1_000_000) -> Iterator[BenchmarkResult]:
    rng, job_seconds, checkpoints = np.random.default_rng(1), {}, {}
    with run_temporary_service(web_workers=1, job_workers=1) as service:
        client = Client(service.url, timeout=120)
        features = ["region", "tier"]
        client.start_online(
            POLICY, features=features, actions=ACTIONS, default_reward=None, holdout=0.05, baseline_action="a"
        )
        for count in range(BATCH_SIZE, decision_count + 1, BATCH_SIZE):
            states = rng.integers((20, 3), size=(BATCH_SIZE, 2))
            batch = client.decisions(POLICY, states, keys=rng.integers(200_000, size=BATCH_SIZE))
            is_best = to_action_indices(batch, ACTIONS) == states.sum(axis=1) % len(ACTIONS)
            send_rewards(
                client, POLICY, batch.decision_ids, rng.random(BATCH_SIZE) < np.where(is_best, 0.3, 0.2)
            )
            wait_for_loop(client, POLICY)
            job = next(client.jobs(policy=POLICY))
            job_seconds[job.id] = (job.finished_at - job.started_at).total_seconds()
            checkpoints[count] = measure_memory_mib(service), sum(job_seconds.values())
        quarter = min(checkpoints, key=lambda count: abs(count - decision_count / 4))
        (early_mib, early_seconds), (late_mib, late_seconds) = checkpoints[quarter], checkpoints[count]
        span, results_ms = f"after {quarter:,} and {count:,} decisions", measure_results_ms(client)
    yield BenchmarkResult(
        f"Memory of the web and job workers, {span}",
        f"{early_mib:.0f} and {late_mib:.0f} MiB",
        target="flat",
        met=late_mib < 1.1 * early_mib,
    )
    yield BenchmarkResult(
        f"Total retraining time, {span}",
        f"{early_seconds:.1f} and {late_seconds:.1f} s",
        target="about linear",
        met=late_seconds < 1.25 * early_seconds * count / quarter,
    )
    yield BenchmarkResult(
        f"`results` after {count:,} decisions", f"{results_ms:.0f} ms", target="200 ms", met=results_ms < 200
    )


if __name__ == "__main__":
    print_results(measure(*map(int, sys.argv[1:])))
