"""Generates load with wrk on the second core. The servers are pinned to the first."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SERVER_CORE = ("taskset", "--cpu-list", "0")
KEY = "benchmark-key"
CONNECTIONS = 32

_SCRIPT = """
local requests, index = {}, 0
function init(arguments)
  wrk.headers["Authorization"] = "Bearer " .. arguments[2]
  wrk.headers["Content-Type"] = "application/json"
  for line in io.lines(arguments[1]) do
    local path, body = line:match("(%S+) ?(.*)")
    if arguments[3] then wrk.headers["traceparent"] = string.format("00-%032x-%016x-01", #requests + 1, 1) end
    requests[#requests + 1] = body == "" and wrk.format("GET", path) or wrk.format("POST", path, nil, body)
  end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local e = summary.errors
  local rate = summary.requests / summary.duration * 1e6
  print(string.format("[%f, %f, %d]", rate, latency:percentile(99) / 1000,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@dataclass(frozen=True, order=True)
class LoadResult:
    rate: float
    p99_ms: float
    failures: int

    def __str__(self) -> str:
        return f"{self.rate:,.0f}/s, p99 {self.p99_ms:.2f} ms"


def run_load(
    url: str,
    requests: Sequence[str],
    seconds: int = 2,
    connections: int = CONNECTIONS,
    is_traced: bool = False,
) -> LoadResult:
    """Each request is a path, or a path, a space and a body to post."""
    with tempfile.TemporaryDirectory() as directory:
        script, request_file = Path(directory, "script.lua"), Path(directory, "requests")
        script.write_text(_SCRIPT)
        request_file.write_text("\n".join(requests))
        options = ["--threads", "1", "--connections", str(connections), "--duration", f"{seconds}s"]
        command = [
            "taskset",
            "--cpu-list",
            "1",
            "wrk",
            *options,
            "--script",
            script,
            url,
            "--",
            request_file,
            KEY,
            *["traced"] * is_traced,
        ]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return LoadResult(*json.loads(output.splitlines()[-1]))


def measure_median_load(url: str, requests: Sequence[str]) -> LoadResult:
    """Return the median of three runs, after one warm-up run."""
    run_load(url, requests, 1)
    runs = sorted(run_load(url, requests) for _ in range(3))
    assert not any(run.failures for run in runs), runs
    return runs[1]


def run_load_pairs(*loads: tuple[str, Sequence[str]], **options) -> list[list[LoadResult]]:
    """Run each (url, requests) in turn, which cancels speed drift: once to warm up, and seven times more."""
    pairs = [[run_load(url, requests, 1, **options) for url, requests in loads] for _ in range(8)][1:]
    assert not any(run.failures for pair in pairs for run in pair), pairs
    return pairs


def measure_slowdown(
    url: str, baseline: Sequence[str], candidate: Sequence[str], connections: int = CONNECTIONS
) -> tuple[float, LoadResult]:
    """Return the median throughput ratio of `baseline` to `candidate`, and that run of `candidate`."""
    pairs = run_load_pairs((url, baseline), (url, candidate), connections=connections)
    return sorted((first.rate / second.rate, second) for first, second in pairs)[len(pairs) // 2]
