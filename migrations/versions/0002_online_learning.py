"""Online loops, their decisions and their reward statistics; retention and retraining rules."""

import sqlalchemy as sa
from alembic import op

from qdepot.storage.request_summaries import summarize_request

revision = "0002"
down_revision = "0001"

_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _create_online_tables()
    _add_retention_columns()
    _add_error_columns()
    _backfill_job_inputs()
    _add_request_summaries()
    _upgrade_triggers()


def _create_online_tables() -> None:
    op.create_table(
        "online_loops",
        sa.Column("id", _Serial, primary_key=True),
        sa.Column("policy", sa.String(), sa.ForeignKey("policies.id", ondelete="SET NULL"), unique=True),
        sa.Column("config", sa.JSON(), nullable=False),
        sa.Column("action_names", sa.JSON(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("newest_version", sa.Integer()),
        sa.Column("join_count", sa.BigInteger(), nullable=False),
        sa.Column("join_error", sa.Text()),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "decisions",
        sa.Column("number", _Serial, primary_key=True),
        sa.Column("loop", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("episode", sa.String()),
        sa.Column("details", sa.LargeBinary(), nullable=False),
        sa.Column("stage", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("reward", sa.Double()),
        sa.Column("terminated", sa.Boolean()),
        sa.Column("reward_count", sa.Integer(), nullable=False),
        sa.Column("joined", sa.LargeBinary()),
    )
    op.create_index("decisions_by_id", "decisions", ["loop", "id"], unique=True)
    op.create_index("decisions_by_stage", "decisions", ["loop", "stage", "due_at"])
    has_episode = sa.text("episode IS NOT NULL")
    op.create_index(
        "decisions_by_episode",
        "decisions",
        ["loop", "episode", "number"],
        sqlite_where=has_episode,
        postgresql_where=has_episode,
    )
    op.create_table(
        "reward_statistics",
        sa.Column("loop", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("start", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("seconds", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("arm", sa.String(), primary_key=True),
        sa.Column("version", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("allocation", sa.String(), primary_key=True),
        sa.Column("sums", sa.LargeBinary(), nullable=False),
    )


def _add_error_columns() -> None:
    op.add_column("jobs", sa.Column("error_code", sa.String()))
    op.add_column("jobs", sa.Column("error_details", sa.JSON()))


def _add_retention_columns() -> None:
    op.add_column("jobs", sa.Column("input_name", sa.String()))
    op.add_column("jobs", sa.Column("retraining_stopped", sa.Boolean()))
    op.add_column("versions", sa.Column("automatic", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("retrainings", sa.Column("growth", sa.Double(), nullable=False, server_default="0"))
    op.add_column("retrainings", sa.Column("last_job", sa.String()))
    op.create_index("ix_uploads_blob", "uploads", ["blob"])
    op.create_table(
        "upload_keys",
        sa.Column("generation", sa.String(), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("digest", sa.String(), nullable=False),
    )
    op.execute("UPDATE versions SET automatic = TRUE WHERE job IN (SELECT id FROM jobs WHERE automatic)")


def _backfill_job_inputs() -> None:
    connection = op.get_bind()
    jobs = connection.execute(sa.text("SELECT id, request FROM jobs").columns(request=sa.JSON))
    names = [{"id": job.id, "name": job.request.get("dataset") or job.request.get("env")} for job in jobs]
    if names:
        connection.execute(sa.text("UPDATE jobs SET input_name = :name WHERE id = :id"), names)


def _add_request_summaries() -> None:
    connection = op.get_bind()
    for table_name, key_name in (("jobs", "id"), ("versions", "blob")):
        op.add_column(table_name, sa.Column("request_summary", sa.JSON()))
        key, request = sa.column(key_name, sa.String), sa.column("request", sa.JSON)
        table = sa.table(table_name, key, request, sa.column("request_summary", sa.JSON))
        large_keys = sa.select(key).where(sa.func.length(sa.cast(request, sa.Text)) > 1024)
        for value in connection.execute(large_keys).scalars().all():
            if summary := summarize_request(
                connection.execute(sa.select(request).where(key == value)).scalar()
            ):
                connection.execute(table.update().where(key == value).values(request_summary=summary))


def _upgrade_triggers() -> None:
    """Delete the triggers of deleted datasets. Give the others their `last_job` and their first `ends`."""
    op.execute("DELETE FROM retrainings WHERE dataset NOT IN (SELECT name FROM datasets)")
    connection = op.get_bind()
    triggers = sa.table("retrainings", *map(sa.column, ("policy", "last_job")), sa.column("request", sa.JSON))
    select_jobs = sa.text(
        "SELECT id, automatic, request, report FROM jobs WHERE policy = :policy ORDER BY number"
    ).columns(request=sa.JSON, report=sa.JSON)
    for policy, _, request in connection.execute(triggers.select()).all():
        jobs = [job for job in connection.execute(select_jobs, {"policy": policy}) if job.request == request]
        if log := next((job.report.get("log") for job in jobs if job.report), None):
            request = {"ends": log.get("ends") or "truncated"} | request
        last_job = jobs[-1].id if jobs and jobs[-1].automatic else None
        connection.execute(
            triggers.update().filter_by(policy=policy).values(request=request, last_job=last_job)
        )
