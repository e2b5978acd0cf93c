"""Alembic's entry point. It runs inside the transaction that `schema.migrate` has opened."""

from alembic import context

from outlast.db.schema import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
