"""Alembic's entry point. `qdepot migrate` runs it inside a transaction of its own."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="qdepot_revision")
context.run_migrations()
