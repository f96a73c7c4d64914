"""Migrates a database to this release's schema, exactly once even if instances start concurrently."""

import fcntl
import time
from pathlib import Path

from dbos import DBOS, _migration
from sqlalchemy import inspect, text

from qdepot.errors import Invalid
from qdepot.storage.database import Database, Transaction

REVISION = "0002"

# The lock that `DBOS.migrate` takes.
_DBOS_LOCK_ID = 1234567890
_PACKAGE = Path(__file__).parents[1]
# A wheel has the migrations inside the package; a checkout has them at its root.
SCRIPT_DIRECTORY = next(filter(Path.is_dir, (_PACKAGE / "migrations", _PACKAGE.parents[1] / "migrations")))


def migrate_database(database: Database) -> None:
    # A file lock, since SQLite cannot enable WAL in a transaction. PostgreSQL also has advisory locks.
    with (database.directory / "migrating").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with database.read() as tx:
            revision = _get_revision(tx)
        # Set at every start, since a database restored from a dump is not in WAL mode.
        if database.is_sqlite:
            with database.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        if revision == REVISION:
            return
        # DBOS migrates first, so that REVISION covers both schemas. A DBOS upgrade needs a new REVISION.
        if database.is_sqlite:
            DBOS.migrate(database.url.render_as_string())
        else:
            _migrate_dbos_on_postgres(database)
        with database.write() as tx:
            _upgrade_schema(tx)


def _get_revision(tx: Transaction) -> str | None:
    if not inspect(tx.connection).has_table("qdepot_revision"):
        return None
    revision: str | None = tx.execute(text("SELECT version_num FROM qdepot_revision")).scalar()
    if revision and revision > REVISION:
        raise Invalid(
            f"The database is at revision {revision}, from a newer qdepot; this one supports {REVISION}. "
            "Upgrade qdepot, or restore a backup."
        )
    return revision


def _migrate_dbos_on_postgres(database: Database) -> None:
    """Replace `DBOS.migrate`, whose session lock and prepared statements fail through a pooler."""
    while True:
        with database.write(exclusive=False) as tx:
            # Polled, since CREATE INDEX CONCURRENTLY would wait for a statement that is blocked on the lock.
            if tx.connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({_DBOS_LOCK_ID})").scalar():
                tx.connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
                _migration.ensure_dbos_schema(database.engine, "dbos")
                _migration.run_dbos_migrations(database.engine, "dbos", use_listen_notify=True)
                return
        time.sleep(0.2)


def _upgrade_schema(tx: Transaction) -> None:
    from alembic import command, config  # Slow to import, and rarely needed.

    alembic_config = config.Config(attributes={"connection": tx.connection})
    alembic_config.set_main_option("script_location", str(SCRIPT_DIRECTORY).replace("%", "%%"))
    command.upgrade(alembic_config, "head")
