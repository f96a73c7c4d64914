"""The soak's clients. Each records what the service acknowledged, and checks it at the end."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
import orjson

from benchmarks.results import BenchmarkResult
from tests.support.service import wait_until

POLICY_COUNT = 10
DECISIONS_PER_BATCH = 20


class Endpoint:
    def __init__(self, url: str, key: str, deadline: float) -> None:
        self._http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False
        )
        self._deadline = deadline

    def try_request(self, route: str, **options: Any) -> httpx.Response | None:
        """Return None if the instance or its database is unavailable."""
        if time.monotonic() > self._deadline:
            raise TimeoutError("The soak exceeded its timeout.")
        with suppress(httpx.TransportError):
            if (response := self._http.request(*route.split(), **options)).status_code not in (502, 503):
                assert response.is_success, (route, response.text)
                return response
        return None

    def retry_request(self, route: str, is_final: Callable[[Any], Any] = bool, **options: Any) -> Any:
        while not ((response := self.try_request(route, **options)) and is_final(response.json())):
            time.sleep(0.1)
        return response.json()


class JobWorkload:
    """Job n's best action has reward n, so every response can be verified."""

    def __init__(self, faulted: Endpoint, control: Endpoint) -> None:
        self.faulted, self.control = faulted, control
        self.job_ids: list[str] = []
        self.response_counts: Counter[tuple[str, int, str, float]] = Counter()
        self.unavailable_count = 0
        for _ in range(POLICY_COUNT):
            self.submit_job()
        self.wait_for_jobs()

    def submit_job(self) -> None:
        index = len(self.job_ids)
        rows = [
            {"state": 0, "action": action, "reward": reward, "next_state": 1, "probability": 1}
            for action, reward in (("take", index), ("leave", -1))
        ]
        # `steps` is large enough that kills interrupt running jobs.
        request = {
            "transitions": rows,
            "policy": f"p{index % POLICY_COUNT}",
            "algorithm": "q_learning",
            "steps": 20_000_000,
        }
        job = self.faulted.retry_request("POST /train", json=request, headers={"Idempotency-Key": str(index)})
        self.job_ids.append(job["id"])

    def wait_for_jobs(self) -> None:
        self.jobs = [
            self.control.retry_request(f"GET /jobs/{job_id}?wait=5", lambda job: job["finished_at"])
            for job_id in self.job_ids
        ]
        self.index_by_version = {
            (job["policy"], job["version"]): index for index, job in enumerate(self.jobs) if job["version"]
        }

    def send_queries(self, endpoint: Endpoint, done: threading.Event) -> None:
        while not done.wait(0.005):
            if response := endpoint.try_request(
                f"GET /policy/p{random.randrange(POLICY_COUNT)}/action?state=0"
            ):
                body = response.json()
                self.response_counts[body["policy"], body["version"], body["action"], body["value"]] += 1
            else:
                self.unavailable_count += endpoint is self.control

    def check_jobs(self, case: str) -> BenchmarkResult:
        policies = [self.control.retry_request(f"GET /policy/p{index}") for index in range(POLICY_COUNT)]
        stored_jobs = self.control.retry_request("GET /jobs?limit=1000&automatic=false")["items"]
        lost_count = len(self.jobs) - len(self.index_by_version)
        duplicate_count = sum(len(policy["versions"]) for policy in policies) - len(self.index_by_version)
        duplicate_count += len(stored_jobs) - len(self.jobs)
        retried_count = sum(job["attempts"] > 1 for job in self.jobs)
        summary = f"{lost_count} lost, {duplicate_count} duplicated ({retried_count} retried)"
        return BenchmarkResult(case, summary, "", "none", not lost_count and not duplicate_count)

    def check_responses(self) -> BenchmarkResult:
        wrong_count = sum(
            count
            for (policy, version, action, value), count in self.response_counts.items()
            if (action, round(value)) != ("take", self.index_by_version.get((policy, version)))
        )
        summary = f"{wrong_count} wrong of {self.response_counts.total():,}; "
        summary += f"{self.unavailable_count} 503s from the control instance"
        return BenchmarkResult("Soak: responses", summary, "", "none wrong", not wrong_count)


class AliasWorkload:
    """Alternates two versions. After each acknowledgement, both instances must serve the new one."""

    def __init__(self, faulted: Endpoint, control: Endpoint) -> None:
        self.faulted, self.control = faulted, control
        self.change_count = self.stale_count = 0
        for _ in range(2):
            control.retry_request("POST /policy/moved/versions", content="state,a\n0,1\n")

    def move_alias(self, done: threading.Event) -> None:
        while not done.wait(0.1):
            self.change_count += 1
            version = 1 + self.change_count % 2
            self.faulted.retry_request("PUT /policy/moved/aliases/live", json={"version": version})
            for endpoint in (self.faulted, self.control):
                if response := endpoint.try_request("GET /policy/moved/action?state=0"):
                    self.stale_count += response.json()["version"] != version

    def check_versions(self) -> BenchmarkResult:
        summary = f"{self.stale_count} stale responses after {self.change_count:,} changes"
        return BenchmarkResult("Soak: alias changes", summary, "", "none", not self.stale_count)


class OnlineWorkload:
    """Decision n gets the reward n, which identifies its row in the dataset."""

    def __init__(self, faulted: Endpoint, control: Endpoint) -> None:
        self.faulted, self.control = faulted, control
        self.acknowledged: Counter[tuple[float, str, float]] = Counter()
        config = {"features": ["x"], "actions": ["a", "b"], "default_reward": -1, "reward_timeout": 2}
        control.retry_request("PUT /policy/loop/online", json=config)

    def send_decisions(self, done: threading.Event) -> None:
        """Send a single decision and a batch in turn. A retry repeats the ids."""
        while not done.wait(0.05):
            first, *others = indices = range(
                len(self.acknowledged), len(self.acknowledged) + 1 + DECISIONS_PER_BATCH
            )
            single = self._record_decisions("decision", state={"x": first % 5}, decision_id=first)
            batch = self._record_decisions(
                "decisions", states=[{"x": index % 5} for index in others], decision_ids=others
            )
            rewards = [{"decision_id": index, "reward": index} for index in indices]
            receipt = self.faulted.retry_request("POST /policy/loop/rewards", json=rewards)
            assert not batch["errors"] and not receipt["errors"], (batch, receipt)
            actions, propensities = (
                [single["action"], *batch["actions"]],
                [single["propensity"], *batch["propensities"]],
            )
            self.acknowledged.update(zip(indices, actions, propensities, strict=True))

    def check_rows(self) -> BenchmarkResult:
        def read_rows() -> Counter[tuple[float, str, float]]:
            lines = wait_until(
                lambda: self.control.try_request("GET /datasets/loop/rows?format=jsonl")
            ).content
            return Counter(
                (row["reward"], row["action"], row["propensity"])
                for row in map(orjson.loads, lines.splitlines())
            )

        self.control.retry_request("GET /policy/loop/results", lambda results: not results["pending"])
        with suppress(
            AssertionError
        ):  # A late reward replaces the default shortly after its acknowledgement.
            wait_until(lambda: time.sleep(1) or read_rows() == self.acknowledged, 30)
        rows, results = read_rows(), self.control.retry_request("GET /policy/loop/results")
        lost_count, extra_count = (self.acknowledged - rows).total(), (rows - self.acknowledged).total()
        measured_count = sum(arm["decisions"] for arm in results["arms"])
        summary = f"{lost_count} lost or changed and {extra_count} extra rows of {len(self.acknowledged):,}; "
        summary += f"{measured_count:,} in the results"
        is_exact = rows == self.acknowledged and measured_count == len(self.acknowledged)
        return BenchmarkResult("Soak: online decisions and rewards", summary, "", "none", is_exact)

    def _record_decisions(self, resource: str, **body: Any) -> Any:
        return self.faulted.retry_request(
            f"POST /policy/loop/{resource}", lambda result: result["recorded"], json=body
        )
