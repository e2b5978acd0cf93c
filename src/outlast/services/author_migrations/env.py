"""Alembic's entry point for an author's migrations, inside a transaction that is already open."""

from alembic import context

attributes = context.config.attributes
context.configure(
    attributes["connection"],
    target_metadata=attributes.get("metadata"),
    render_as_batch=True,  # The one spelling that works on SQLite too.
    include_name=lambda name, kind, _: not (kind == "table" and str(name).startswith("outlast_")),
)
context.run_migrations()
