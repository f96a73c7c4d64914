import os
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest

from qdepot import Client
from tests.support.postgres import PostgresServer, find_postgres_bin_directory
from tests.support.service import QDEPOT_COMMAND, ProcessGroup, Service, make_wsgi_service


def pytest_sessionstart(session):
    """Compile the kernels once, so that the xdist workers and their services do not each compile them."""
    if not hasattr(session.config, "workerinput") and session.config.getoption("numprocesses", None):
        subprocess.run(
            [sys.executable, "-c", "from qdepot.training import warm_up; list(warm_up.compile_kernels())"],
            check=True,
        )


@pytest.fixture(scope="session")
def needs_postgres():
    if find_postgres_bin_directory() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")


@pytest.fixture(scope="session")
def postgres(needs_postgres):
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """The URL of a new, empty database, for each back end."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/qdepot.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def start():
    """Enters a context manager, such as a process, and exits it at the end of the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A `qdepot serve` instance shared by all tests. Use the `name` fixture for policies and datasets."""
    settings = {"web_workers": 2, "job_workers": 2, "trainer_idle_seconds": 600}
    with Service(tmp_path_factory.mktemp("serve"), **settings) as service:
        yield service


@pytest.fixture(scope="session")
def plain_service(tmp_path_factory, postgres):
    """The plain WSGI app under gunicorn, on PostgreSQL, with a separate job worker."""
    directory, url = tmp_path_factory.mktemp("plain"), postgres.create_database()
    with (
        ProcessGroup([*QDEPOT_COMMAND, "worker"], directory, database_url=url),
        make_wsgi_service(directory, database_url=url) as service,
    ):
        yield service


@pytest.fixture(params=["service", "plain_service"])
def api(request):
    """The API in each deployment mode."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.fixture
def name():
    """A unique policy or dataset name."""
    return f"n{uuid.uuid4().hex[:10]}"
