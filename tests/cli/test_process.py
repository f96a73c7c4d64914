"""The command as a subprocess: its imports, pipes, terminal and signals."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import numpy as np
import pytest

from qdepot import Client
from tests.support.service import QDEPOT_COMMAND

SERVICE_MODULES = {"flask", "sqlalchemy", "numba", "gymnasium", "numpy"}


def list_imported_modules(*arguments):
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [("-c", "import qdepot"), ("-m", "qdepot", "--help")])
def test_import_and_help_load_no_service_modules(arguments):
    modules = list_imported_modules(*arguments)
    assert "qdepot" in modules and not modules & {*SERVICE_MODULES, "pydantic"}


def test_a_client_command_loads_no_service_modules(service):
    modules = list_imported_modules("-m", "qdepot", "envs", "--url", service.url)
    assert "qdepot.client" in modules and not modules & {*SERVICE_MODULES, "rich"}


def test_the_version_is_shown(qdepot):
    assert qdepot("--version").out == f"qdepot {version('qdepot')}\n"


def test_rows_may_be_piped_in(service, name):
    rows = b"state,action,reward,next_state,done\na,go,1,b,1\n"
    subprocess.run(
        [*QDEPOT_COMMAND, "train", "-", "--policy", name, "--url", service.url], input=rows, check=True
    )
    assert Client(service.url).action(name, "a").action == "go"


@pytest.mark.parametrize("command", ["export", "policies"])
def test_a_broken_pipe_exits_with_141_and_no_message(service, name, command):
    Client(service.url).import_table(name, np.eye(2))
    reader, writer = os.pipe()
    os.close(reader)
    completed = subprocess.run(
        [*QDEPOT_COMMAND, command, name, "--url", service.url], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (completed.returncode, completed.stderr) == (141, b"")


def test_a_terminal_shows_progress_and_ctrl_c_cancels_the_job(service, name):
    master_fd, slave_fd = pty.openpty()
    arguments = ["train", "FrozenLake-v1", "--steps", str(10**12), "--policy", name, "--url", service.url]
    with subprocess.Popen(
        [*QDEPOT_COMMAND, *arguments],
        stdout=slave_fd,
        stderr=slave_fd,
        env=os.environ | {"TERM": "xterm"},
        # A test run in the background has SIGINT ignored, and the child would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(slave_fd)
        output = b""
        while f"Training {name}".encode() not in output:
            output += os.read(master_fd, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                output += chunk
    os.close(master_fd)
    assert process.returncode == 130 and b"Cancelled job" in output and b"Traceback" not in output
    assert [job.status for job in Client(service.url).jobs(policy=name)] == ["cancelled"]
