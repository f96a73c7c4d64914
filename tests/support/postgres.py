"""A temporary PostgreSQL server on a free port, for the tests and the soak benchmark."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Self

import psycopg

from tests.support.service import find_free_port

PASSWORD = "a-database-secret"


def find_postgres_bin_directory() -> Path | None:
    """Return the directory that contains initdb, or None if PostgreSQL is not installed."""
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(candidates[-1]).resolve().parent if candidates[-1] else None


class PostgresServer:
    def __init__(self) -> None:
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="qdepot-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None

    def get_url(self, database: str) -> str:
        return f"postgresql://qdepot:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self) -> str:
        name = f"db_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def start(self) -> None:
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.directory} -c max_connections=300"
        self._run_program("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode: str = "fast") -> None:
        self._run_program("pg_ctl", "stop", "--wait", "-D", "data", "-m", mode)

    def _run_program(self, program: str, *arguments: str) -> None:
        command = [find_postgres_bin_directory() / program, *arguments]
        subprocess.run(command, cwd=self.directory, user=self._user, check=True, capture_output=True)

    def __enter__(self) -> Self:
        if self._user:
            shutil.chown(self.directory, self._user)
        (self.directory / "password").write_text(PASSWORD)
        self._run_program(
            "initdb", "data", "-U", "qdepot", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (self.directory / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)
