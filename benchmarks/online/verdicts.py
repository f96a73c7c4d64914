"""False verdicts, and the time to settle an automatic canary: python -m benchmarks.online.verdicts [RUNS]"""

import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.online.driver import send_rewards
from benchmarks.results import BenchmarkResult, print_results
from qdepot import Client
from tests.support.service import run_temporary_service, wait_until

LIVE_RATE, CANARY_SHARE = 0.3, 0.3


def run_canaries(
    client: Client, canary_rate: float, run_count: int, batch_size: int, batch_count: int
) -> list[tuple[str, int]]:
    """Return the first verdict of each run that had one, with its decision count. The runs are concurrent."""
    running = {
        f"canary-{canary_rate}-{run}": np.random.default_rng([run, int(100 * canary_rate)])
        for run in range(run_count)
    }
    for policy in running:
        for table in (b"state,a,b\nx,1,0\n", b"state,a,b\nx,0,1\n"):
            client.import_table(policy, table)
        client.start_online(policy, default_reward=None, exploration="none", retrain_after=10**9)
        client.canary(policy, 2, CANARY_SHARE, auto=True)
    verdicts = []
    for batch_index in range(batch_count):
        for policy, rng in running.items():
            ids = [f"{batch_index}-{index}" for index in range(batch_size)]
            batch = client.decisions(policy, ["x"] * batch_size, decision_ids=ids)
            rates = np.where(np.array(batch.arms) == "canary", canary_rate, LIVE_RATE)
            send_rewards(client, policy, batch.decision_ids, rng.random(batch_size) < rates)
        for policy in list(running):
            results = wait_until(lambda policy=policy: not (r := client.results(policy)).pending and r)
            if (verdict := results.comparisons[0].verdict) != "inconclusive":
                live = wait_until(
                    lambda policy=policy: not (a := client.policy(policy).aliases["live"]).canary and a
                )
                assert live.version == (2 if verdict == "better" else 1)
                verdicts.append((verdict, (batch_index + 1) * batch_size))
                del running[policy]
    return verdicts


def measure(run_count: int = 200) -> Iterator[BenchmarkResult]:
    with run_temporary_service(web_workers=1, job_workers=1) as service:
        client = Client(service.url, timeout=120)
        false_count = len(run_canaries(client, LIVE_RATE, run_count, batch_size=250, batch_count=20))
        yield BenchmarkResult(
            "Equal arms that get a verdict, read after each of 20 batches of 250",
            f"{false_count} of {run_count}",
            target="under 5%",
            met=false_count < 0.05 * run_count,
        )
        for rate, expected in ((0.4, "better"), (0.2, "worse")):
            verdicts = run_canaries(
                client, rate, runs := max(run_count // 10, 1), batch_size=250, batch_count=48
            )
            counts = [count for verdict, count in verdicts if verdict == expected]
            yield BenchmarkResult(
                f"Decisions to settle a 30% canary, rate {rate} against {LIVE_RATE}",
                f"median {np.median(counts):,.0f}, at most {max(counts):,}; {len(counts)} of {runs} right",
                target="within 12,000",
                met=len(counts) == runs,
            )


if __name__ == "__main__":
    print_results(measure(*map(int, sys.argv[1:])))
