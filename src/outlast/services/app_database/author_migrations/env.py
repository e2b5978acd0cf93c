"""Alembic's entry point for an author's migrations, inside a transaction that is already open."""

from alembic import context

from outlast.services.app_database.migrations import is_the_authors

attributes = context.config.attributes
context.configure(
    attributes["connection"],
    target_metadata=attributes.get("metadata"),
    render_as_batch=True,  # Only batch operations also work on SQLite.
    include_name=is_the_authors,
)
context.run_migrations()
