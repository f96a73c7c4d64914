"""What a container imposes: its variables, its cgroup, a read-only package, and SIGTERM."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import qdepot
from qdepot import resources
from qdepot.settings import Settings
from tests.support.api import (
    LONG_RUNNING_REQUEST,
    assert_problem,
    assert_status,
    get_job,
    import_table,
    make_bandit_model,
    submit_job,
)
from tests.support.proxies import find_program, is_listening
from tests.support.service import Service, wait_until

GIB = 2**30
KERNEL_MODULE = """
from qdepot.rl.jit.decorators import jit_kernel
@jit_kernel
def double(value): return 2 * value
"""


def test_kubernetes_service_link_is_not_the_port(monkeypatch):
    monkeypatch.setenv("QDEPOT_PORT", "tcp://10.0.0.11:80")
    monkeypatch.setenv("QDEPOT_PORT_80_TCP_PORT", "80")
    assert (Settings().port, Settings(port=9000).port) == (8000, 9000)
    monkeypatch.setenv("QDEPOT_PORT", "eighty")
    with pytest.raises(ValueError, match="port"):
        Settings()


@pytest.mark.parametrize(
    ("membership", "files", "cpu_count", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, (4, 4, 4096, 1024)),
        ("0::/", {}, 1, (1, 2, 4096, 1024)),
        ("0::/", {"cpu.max": "150000 100000", "memory.max": 2 * GIB}, 64, (2, 2, 614, 153)),
        ("0::/pod/app", {"pod/memory.max": GIB, "pod/app/memory.max": "max"}, 64, (1, 1, 614, 153)),
        (
            "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
            {
                "cpu/cpu.cfs_quota_us": 50000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2 * GIB,
            },
            64,
            (1, 2, 614, 307),
        ),
        (
            "4:memory:/\n3:cpu:/",
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
            },
            3,
            (3, 3, 4096, 1024),
        ),
    ],
    ids=["no-limit", "affinity", "v2", "v2-ancestor", "v1", "v1-no-limit"],
)
def test_defaults_follow_the_affinity_and_the_cgroup(
    tmp_path, monkeypatch, membership, files, cpu_count, expected
):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cpu_count), raising=False)
    settings = Settings()
    assert (settings.web_workers, settings.job_workers, settings.job_memory_mb, settings.cache_mb) == expected


def make_read_only(directory):
    """Return a command prefix under which `directory` is read-only. Root needs another user id for that."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-R", "a-w", directory], check=True)
        return []
    # The capability lets that user read an interpreter that is installed in root's home directory.
    capabilities = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [find_program("setpriv"), "--reuid=54321", "--regid=54321", "--clear-groups", *capabilities]


@pytest.mark.slow
def test_read_only_package_loads_its_compiled_kernels_and_compiles_others(tmp_path):
    def count_cache_hits(prefix, home, arguments):
        script = (
            f"from toy import double; [double(x) for x in {arguments}]; print(len(double.stats.cache_hits))"
        )
        env = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"} | {
            "HOME": str(home)
        }
        return int(subprocess.check_output([*prefix, sys.executable, "-c", script], cwd=image, env=env))

    (image := tmp_path / "image").mkdir()
    (image / "toy.py").write_text(KERNEL_MODULE)
    (home := tmp_path / "home").mkdir()
    home.chmod(0o777)
    assert count_cache_hits([], home, [1]) == 0
    prefix = make_read_only(image)
    assert count_cache_hits(prefix, image / "absent", [1, 1.5]) == 1
    assert count_cache_hits(prefix, home, [1, 1.5]) == 1


@pytest.mark.slow
def test_service_trains_with_a_read_only_package_and_no_home_directory(start, service):
    # Other users cannot enter pytest's tmp_path.
    (directory := Path(start(tempfile.TemporaryDirectory()))).chmod(0o755)
    service.train_policy(
        transitions=make_bandit_model(a=1)
    )  # Compiles the kernels, as the image's build does.
    package = shutil.copytree(Path(qdepot.__file__).parent, directory / "image" / "qdepot")
    shutil.copytree(Path(__file__).parents[2] / "migrations", package / "migrations")
    (data := directory / "data").mkdir()
    data.chmod(0o777)
    env = {"PYTHONPATH": str(package.parent), "HOME": str(package / "absent"), "TMPDIR": str(data)}
    command = [*make_read_only(package), sys.executable, "-m", "qdepot", "serve"]
    env |= {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    container = start(Service(data, command, env=env, web_workers=1, job_workers=1))
    assert container.train_policy(transitions=make_bandit_model(a=1))["attempts"] == 1
    assert f"data loaded from '{package}" in container.log_path.read_text()


@pytest.mark.slow
def test_sigterm_finishes_the_requests_in_flight(start, tmp_path):
    def send_head(path, size):
        connection = start(socket.create_connection(("127.0.0.1", service.port), timeout=60))
        connection.sendall(
            b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (path, size)
        )
        return connection

    def has_parser_process():
        with suppress(psutil.Error):
            return any("qdepot.formats.subprocess_main" in p.cmdline() for p in service.list_processes())

    service = start(Service(tmp_path, web_workers=1, job_workers=0))
    import_table(service, "p", "state,a\nhere,1\n")
    log_csv = b"state,action,reward,next_state\n" + b"here,a,1,there\n" * 20_000
    bodies = {
        b"/policy/p/actions": b'{"states": ["here"]}',
        b"/train": b'{"env": "Taxi-v4"}',
        b"/datasets/a": log_csv,
    }
    connections = [(send_head(path, len(body)), body) for path, body in bodies.items()]
    with ThreadPoolExecutor() as executor:
        upload = executor.submit(service.http.put, "/datasets/b", content=log_csv)
        wait_until(has_parser_process)
        service.signal_group(signal.SIGTERM)
        wait_until(lambda: not is_listening(service.port))
        for connection, body in connections:
            connection.sendall(body)
            response = connection.makefile("rb").read()
            assert response.startswith(b"HTTP/1.1 20") and b"connection: close" in response
        assert assert_status(upload.result())["rows"] == 20_000
    assert service.popen.wait(20) == 0


@pytest.mark.slow
def test_queued_job_shows_why_the_trainer_cannot_start(start, tmp_path):
    (broken_module := tmp_path / "numba.py").write_text("raise OSError('libLLVM is missing')")
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    service = start(Service(tmp_path, env={"PYTHONPATH": python_path}, web_workers=1, job_workers=1))
    job_id = submit_job(service, transitions=make_bandit_model(a=1))
    assert "OSError: libLLVM is missing" in wait_until(lambda: get_job(service, job_id)["error"])

    broken_module.unlink()
    job = get_job(service, job_id, wait=100)
    assert (job["status"], job["error"], job["attempts"]) == ("succeeded", None, 1)


def test_deleting_a_policy_cancels_its_first_job(service, name):
    job_id = submit_job(service, policy=name, **LONG_RUNNING_REQUEST)
    wait_until(lambda: get_job(service, job_id)["status"] == "running")
    assert service.http.delete(f"/policy/{name}").status_code == 204
    assert get_job(service, job_id)["status"] == "cancelled"
    assert_problem(service.http.delete(f"/policy/{name}"), 404)
