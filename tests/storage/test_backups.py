"""Runs the manual's backup and restore commands verbatim."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from qdepot.errors import QdepotError
from qdepot.storage.backup import back_up_database
from qdepot.storage.database import Database
from tests.support.api import assert_status, get_job, import_table, request_action, submit_job
from tests.support.postgres import find_postgres_bin_directory
from tests.support.service import Service

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()


@pytest.mark.slow
def test_backup_of_a_running_service_can_be_restored(start, tmp_path, database_url, request):
    is_sqlite = database_url.startswith("sqlite")
    backup_command, restore_command = re.search(
        rf"^({'qdepot backup' if is_sqlite else 'pg_dump'} .*)\n(.*)", MANUAL, re.MULTILINE
    ).groups()

    def run_command(command, url):
        env = os.environ | {
            "QDEPOT_DATABASE_URL": url,
            "PATH": f"{Path(sys.executable).parent}:{find_postgres_bin_directory()}:{os.environ['PATH']}",
        }
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env)

    with Service(tmp_path, database_url=database_url, web_workers=1, job_workers=0) as service:
        import_table(service, "kept", "state,a\nhere,1\n")
        assert_status(
            service.http.put("/datasets/log", content="state,action,reward,next_state,done\nhere,b,1,end,1\n")
        )
        job_id = submit_job(service, dataset="log", policy="later")
        run_command(backup_command, database_url)
        service.http.delete("/policy/kept")

    restored_url = database_url if is_sqlite else request.getfixturevalue("postgres").create_database()
    run_command(restore_command, restored_url)
    service = start(Service(tmp_path, database_url=restored_url, web_workers=1, job_workers=1))
    assert assert_status(request_action(service, "kept"))["action"] == "a"
    assert (
        get_job(service, job_id, wait=100)["status"] == "succeeded"
        and assert_status(request_action(service, "later"))["action"] == "b"
    )


def test_backup_is_one_snapshot_and_does_not_wait_for_a_writer(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/qdepot.db")
    writer = sqlite3.connect(tmp_path / "qdepot.db", isolation_level=None)
    writer.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
    writer.executescript("BEGIN; INSERT INTO t VALUES (2)")
    (output_path := tmp_path / "it's a backup.db").write_text("older")
    back_up_database(database, output_path, overwrite=True)
    assert sqlite3.connect(output_path).execute("SELECT x FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("url", "output_name", "cause"),
    [
        ("sqlite:///qdepot.db", "older.db", "--overwrite"),
        ("sqlite:///qdepot.db", "qdepot.db", "the database itself"),
        ("sqlite:///qdepot.db", "absent/backup.db", "No such file"),
        ("sqlite:///older.db", "backup.db", "not a database"),
        ("sqlite:///absent.db", "backup.db", "no database at"),
        ("postgresql://127.0.0.1/qdepot", "backup.db", "pg_dump"),
    ],
)
def test_failed_backup_names_the_cause_and_changes_no_file(tmp_path, monkeypatch, url, output_name, cause):
    monkeypatch.chdir(tmp_path)
    files = {"qdepot.db": "", "older.db": "an older backup"}
    for name, text in files.items():
        Path(name).write_text(text)
    with pytest.raises(QdepotError, match=cause):
        back_up_database(Database(url), Path(output_name), overwrite=False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
