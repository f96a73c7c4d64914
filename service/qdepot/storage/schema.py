"""The SQL schema after the latest migration. Every quoted name is stored. Times are epoch seconds."""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, String, Table, Text

metadata = sa.MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")
_Json = sa.JSON(none_as_null=True)

# A blob is a sequence of immutable chunks.
blob_chunks = Table(
    "pieces",
    metadata,
    Column("blob", String, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("crc", BigInteger, nullable=False),
    Column("data", sa.LargeBinary, nullable=False),
)

# Blobs that are staged, or scheduled for deletion.
unreferenced_blobs = Table(
    "loose_blobs",
    metadata,
    Column("blob", String, primary_key=True),
    Column("keep_until", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("status", String, nullable=False),
    Column("policy", String, nullable=False),
    Column("request", _Json, nullable=False),
    Column("request_summary", _Json),  # NULL unless the request has a large field.
    Column("notes", _Json, nullable=False),
    Column("automatic", Boolean, nullable=False),  # Submitted by a retraining trigger.
    Column("key", String, unique=True),
    Column("digest", String),
    Column("source", _Json),
    Column("ticket", Integer, nullable=False),  # The fencing token, incremented at each requeue.
    Column("attempts", Integer, nullable=False),
    Column("heard_at", Double, nullable=False),  # The time of the last heartbeat.
    Column("checkpoint", String),
    Column("progress", Double, nullable=False),
    Column("curve", _Json),
    Column("report", _Json),
    Column("error", Text),
    Column("error_code", String),
    Column("error_details", _Json),
    Column("version", Integer),
    Column("promoted", Boolean),
    Column("reason", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("input_name", String),  # The dataset or the environment, for searches.
    Column("retraining_stopped", Boolean),  # True if retraining was stopped while the job was unfinished.
    sa.Index("jobs_by_status", "status", "number"),
    sa.Index("jobs_by_policy", "policy", "number"),
)

# One row: the global revision. Every change to a policy increments it, and web workers poll it.
changes = Table("changes", metadata, Column("revision", BigInteger, primary_key=True, autoincrement=False))

policies = Table(
    "policies",
    metadata,
    Column("id", String, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("last_version", Integer, nullable=False),
    Column("held", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("policy", ForeignKey("policies.id", ondelete="CASCADE"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("blob", String, nullable=False),
    Column("checksum", String, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("states", Integer, nullable=False),
    Column("actions", Integer, nullable=False),
    Column("job", String, unique=True),
    Column("request", _Json),
    Column("request_summary", _Json),
    Column("report", _Json),
    Column("trained_on", _Json),
    Column("automatic", Boolean, nullable=False, server_default=sa.false()),
    Column("created_at", Double, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("policy", ForeignKey("policies.id", ondelete="CASCADE"), primary_key=True),
    Column("name", String, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("canary", _Json),
)

alias_changes = Table(
    "alias_changes",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("policy", ForeignKey("policies.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("alias", String, nullable=False),
    Column("version", Integer),
    Column("canary", _Json),
    Column("reason", Text, nullable=False),
    Column("at", Double, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("name", String, primary_key=True),
    Column("generation", String, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("layout", _Json, nullable=False),
    Column("updated_at", Double, nullable=False),
)

# A generation is append-only, so its id and a row count identify a job's input.
uploads = Table(
    "uploads",
    metadata,
    Column("generation", String, primary_key=True),
    Column("first_row", BigInteger, primary_key=True),
    Column("blob", String, nullable=False, index=True),  # Deleting rows shares blobs between generations.
    Column("key", String),
    Column("digest", String),
    sa.UniqueConstraint("generation", "key", name="uploads_by_key"),
)

# The idempotency keys of uploads that were merged with others, or whose rows were deleted.
upload_keys = Table(
    "upload_keys",
    metadata,
    Column("generation", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("digest", String, nullable=False),
)

# Generations that no dataset references. They are deleted once no unfinished job reads them.
retired_generations = Table("retired_generations", metadata, Column("generation", String, primary_key=True))

retrainings = Table(
    "retrainings",
    metadata,
    Column("policy", String, primary_key=True),
    Column("dataset", String, nullable=False, index=True),
    Column("after", BigInteger, nullable=False),
    Column("request", _Json, nullable=False),
    Column("generation", String, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("growth", Double, nullable=False, server_default="0"),
    Column("last_job", String),
)

# The other online tables refer to `id` without a foreign key: a deleted loop's rows are deleted in batches.
online_loops = Table(
    "online_loops",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("policy", ForeignKey("policies.id", ondelete="SET NULL"), unique=True),
    Column("config", _Json, nullable=False),
    Column("action_names", _Json, nullable=False),
    Column("running", Boolean, nullable=False),
    Column("newest_version", Integer),  # The latest result of the loop's own retraining.
    Column("join_count", BigInteger, nullable=False),  # The fencing token of the reward join.
    Column("join_error", Text),
    sqlite_autoincrement=True,
)

decisions = Table(
    "decisions",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("loop", BigInteger, nullable=False),
    Column("id", String, nullable=False),
    Column("episode", String),
    Column("details", sa.LargeBinary, nullable=False),  # Immutable, and one value so that inserts are fast.
    Column("stage", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("reward", Double),
    Column("terminated", Boolean),
    Column("reward_count", Integer, nullable=False),
    Column("joined", sa.LargeBinary),  # What the dataset and the statistics hold for this decision.
    sa.Index("decisions_by_id", "loop", "id", unique=True),
    sa.Index("decisions_by_stage", "loop", "stage", "due_at"),
    sa.Index(
        "decisions_by_episode",
        "loop",
        "episode",
        "number",
        sqlite_where=sa.text("episode IS NOT NULL"),
        postgresql_where=sa.text("episode IS NOT NULL"),
    ),
)

# Sums over the decisions of one period, arm, version and traffic allocation.
reward_statistics = Table(
    "reward_statistics",
    metadata,
    Column("loop", BigInteger, primary_key=True, autoincrement=False),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("seconds", Integer, primary_key=True, autoincrement=False),
    Column("arm", String, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("allocation", String, primary_key=True),
    Column("sums", sa.LargeBinary, nullable=False),
)
