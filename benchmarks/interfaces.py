"""Times each feature through the client and the command line, against the same request in plain urllib3."""

import compileall
import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import tritonclient.http as triton
import urllib3

import qdepot
from benchmarks.results import BenchmarkResult, print_results
from benchmarks.timing import format_durations, time_interleaved
from tests.support.service import QDEPOT_COMMAND, Service, run_temporary_service

MAX_COMMAND_SECONDS = 0.4
TABLE_SHAPES = {"small": (500, 6), "large": (100_000, 8)}
DATASET_ROW_COUNTS = (100, 1_000_000)


def measure() -> Iterator[BenchmarkResult]:
    compileall.compile_dir(Path(qdepot.__file__).parent, quiet=1)
    with run_temporary_service(web_workers=1, job_workers=1, trainer_idle_seconds=3600) as service:
        service.train_policy(env="Taxi-v4")
        service.wait_until_idle()
        clients = Clients(service)
        for name, shape in TABLE_SHAPES.items():
            clients.client.import_table(name, np.random.default_rng(0).normal(size=shape))
        for measure_cases in (_time_actions, _time_batches, _time_commands, _time_uploads, _time_tables):
            yield from measure_cases(clients)


class Clients:
    """The Python client, plain urllib3 and the command line, all for one service."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.client = qdepot.Client(service.url, key="")
        self.pool = urllib3.HTTPConnectionPool("127.0.0.1", service.port, retries=False)

    def send_request(self, method: str, path: str, body: str | bytes | None = None) -> bytes:
        response = self.pool.urlopen(method, path, body)
        assert response.status < 300, response.data
        return response.data

    def run_command(self, *arguments: object) -> None:
        env = self.service.env | {"QDEPOT_URL": self.service.url}
        command = [*QDEPOT_COMMAND, *map(str, arguments)]
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)

    def compare_timings(
        self, case: str, call: Callable, request: tuple, arguments: tuple = (), runs: int = 3
    ) -> BenchmarkResult:
        client_time, urllib3_time = _format_timings(runs, call, partial(self.send_request, *request))
        if arguments:
            client_time += ", command " + format_durations(
                *time_interleaved(3, partial(self.run_command, *arguments))
            )
        return BenchmarkResult(case, f"client {client_time}", f"urllib3 {urllib3_time}")


def _time_actions(clients: Clients) -> Iterator[BenchmarkResult]:
    path = "/policy/small/action?state=328"
    with httpx.Client(base_url=clients.service.url, trust_env=False) as http:
        (httpx_seconds,) = _time_after_warm_up(3000, lambda: http.get(path).json())
    client_seconds, urllib3_seconds = _time_after_warm_up(
        3000,
        lambda: clients.client.action("small", 328),
        lambda: json.loads(clients.send_request("GET", path)),
    )
    peers = f"urllib3 {format_durations(urllib3_seconds)}, httpx {format_durations(httpx_seconds)}"
    is_met = median(client_seconds) <= min(median(urllib3_seconds), median(httpx_seconds))
    yield BenchmarkResult("One action, client", format_durations(client_seconds), peers, "no slower", is_met)
    local, states = clients.client.download("large"), np.arange(100_000)
    for case, runs, call in (
        ("One action", 20_000, lambda: local.action(328)),
        ("100,000 actions", 9, lambda: local.actions(states)),
    ):
        yield BenchmarkResult(f"{case}, downloaded policy", *_format_timings(runs, call))


def _time_batches(clients: Clients) -> Iterator[BenchmarkResult]:
    def post_states(states: np.ndarray) -> object:
        body = json.dumps({"states": states.tolist()})
        return json.loads(clients.send_request("POST", "/policy/large/actions", body))

    def infer_actions(states: np.ndarray) -> object:
        tensor = triton.InferInput("state", [len(states)], "INT64")
        tensor.set_data_from_numpy(states)
        return server.infer("large", [tensor]).as_numpy("action")

    calls = (partial(clients.client.actions, "large"), infer_actions, post_states)
    with triton.InferenceServerClient(f"127.0.0.1:{clients.service.port}") as server:
        for count, runs in ((1, 300), (1000, 200), (100_000, 7)):
            states = np.random.default_rng(count).integers(TABLE_SHAPES["large"][0], size=count)
            client_time, triton_time, urllib3_time = _format_timings(
                runs, *(partial(c, states) for c in calls)
            )
            timings = f"client {client_time}, tritonclient {triton_time}"
            yield BenchmarkResult(f"A batch of {count:,}", timings, f"urllib3 {urllib3_time}")


def _time_commands(clients: Clients) -> Iterator[BenchmarkResult]:
    for arguments in ("--help", "act small 328", "jobs", "policies", "promote small 1", "envs"):
        (seconds,) = _time_after_warm_up(5, partial(clients.run_command, *arguments.split()))
        target, is_met = f"under {MAX_COMMAND_SECONDS} s", median(seconds) < MAX_COMMAND_SECONDS
        yield BenchmarkResult(f"`qdepot {arguments}`", format_durations(seconds), "", target, is_met)
    request = ("POST", "/train?wait=200", '{"env": "Taxi-v4"}')
    train = partial(clients.client.train, "Taxi-v4")
    yield clients.compare_timings(
        "Training Taxi, with the wait", train, request, ("train", "Taxi-v4"), runs=7
    )


def _time_uploads(clients: Clients) -> Iterator[BenchmarkResult]:
    names = ("state", "action", "reward", "next_state")
    for count in DATASET_ROW_COUNTS:
        rows = np.random.default_rng(count).integers([1000, 5, 20, 1000], size=(count, 4))
        file = clients.service.directory / "log.csv"
        np.savetxt(file, rows, "%d", ",", header=",".join(names), comments="")
        yield clients.compare_timings(
            f"Uploading a CSV of {count:,} rows",
            partial(clients.client.upload, "log", file),
            ("PUT", "/datasets/log", file.read_bytes()),
            ("upload", "log", file, "--replace"),
        )
        train = partial(clients.run_command, "train", file, "--ends", "truncated")
        yield BenchmarkResult(f"`qdepot train` on a CSV of {count:,} rows", *_format_timings(3, train))
    dicts = [dict(zip(names, row, strict=True)) for row in rows[:100_000].tolist()]
    upload = partial(clients.client.upload, "log", dicts)
    yield clients.compare_timings(
        "Uploading 100,000 dicts", upload, ("PUT", "/datasets/log", json.dumps(dicts))
    )
    feedback = partial(clients.client.feedback, "log", **dicts[0])
    request = ("POST", "/datasets/log", json.dumps(dicts[:1]))
    yield clients.compare_timings("One row of feedback", feedback, request, runs=50)


def _time_tables(clients: Clients) -> Iterator[BenchmarkResult]:
    for name, (state_count, action_count) in TABLE_SHAPES.items():
        size = f"{state_count:,}×{action_count}"
        for format in ("csv", "json", "npz"):
            file = clients.service.directory / f"{name}.{format}"
            yield clients.compare_timings(
                f"Exporting {size} as {format}",
                partial(clients.client.export, name, format=format),
                ("GET", f"/policy/{name}/table?format={format}"),
                ("export", name, file),
            )
            yield clients.compare_timings(
                f"Importing {size} as {format}",
                partial(clients.client.import_table, "imported", file),
                ("POST", "/policy/imported/versions", file.read_bytes()),
                ("import", "imported", file),
            )
        yield BenchmarkResult(
            f"Downloading {size}", *_format_timings(3, partial(clients.client.download, name))
        )


def _time_after_warm_up(runs: int, *calls: Callable[[], object]) -> list[Sequence[float]]:
    return [seconds[1:] for seconds in time_interleaved(runs + 1, *calls)]


def _format_timings(runs: int, *calls: Callable[[], object]) -> list[str]:
    return [format_durations(seconds) for seconds in _time_after_warm_up(runs, *calls)]


if __name__ == "__main__":
    print_results(measure())
