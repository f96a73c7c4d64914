import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from qdepot.errors import Invalid
from qdepot.schemas.base import PageQuery
from qdepot.storage import migrate, schema, versions
from qdepot.storage.database import Database
from tests.support.service import QDEPOT_COMMAND, ProcessGroup


def test_migrations_produce_the_declared_schema(database_url):
    database = Database(database_url)
    migrate.migrate_database(database)

    def is_qdepot_object(name, kind, _):
        return kind != "table" or name in schema.metadata.tables

    with database.read() as tx:
        context = MigrationContext.configure(tx.connection, opts={"include_name": is_qdepot_object})
        assert compare_metadata(context, schema.metadata) == []
    assert ScriptDirectory(migrate.SCRIPT_DIRECTORY).get_current_head() == migrate.REVISION


def test_concurrent_instances_migrate_once(database_url, tmp_path):
    def start_instance(index):
        # On PostgreSQL they may be on different machines.
        machine_directory = tmp_path / str(index if database_url.startswith("postgres") else 0)
        machine_directory.mkdir(exist_ok=True)
        return ProcessGroup(
            [*QDEPOT_COMMAND, "migrate"],
            tmp_path,
            {"TMPDIR": str(machine_directory)},
            database_url=database_url,
        ).start()

    for process in [start_instance(index) for index in range(3)]:
        assert process.popen.wait(100) == 0, process.log_path.read_text()
    with Database(database_url).read() as tx:
        assert tx.execute(schema.changes.select()).all() == [(0,)]


def test_database_from_a_newer_release_is_rejected(database_url):
    database = Database(database_url)
    migrate.migrate_database(database)
    with database.write() as tx:
        tx.execute(text("UPDATE qdepot_revision SET version_num = '9000'"))
    with pytest.raises(Invalid, match="newer qdepot"):
        migrate.migrate_database(database)


def test_upgrade_summarizes_the_large_requests_of_existing_versions(database_url):
    request = {"dataset": "log", "start_states": [0] * 1000}
    with (database := Database(database_url)).write() as tx:
        config = Config(attributes={"connection": tx.connection})
        config.set_main_option("script_location", str(migrate.SCRIPT_DIRECTORY))
        command.upgrade(config, "0001")
        tx.execute(
            schema.policies.insert().values(
                id="p", revision=0, last_version=1, held=False, created_at=0, updated_at=0
            )
        )
        columns = {"blob": "b", "checksum": "c", "bytes": 1, "states": 1, "actions": 1, "created_at": 0}
        tx.execute(schema.versions.insert().values(policy="p", version=1, request=request, **columns))
    migrate.migrate_database(database)
    with database.read() as tx:
        (listed,) = versions.list_versions(tx, "p", PageQuery()).items
        assert listed.request == request | {"start_states": "(2,001 bytes, not listed)"}
        assert versions.get_version(tx, "p", 1).request == request
