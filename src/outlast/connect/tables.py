"""The table of installed connections."""

from sqlalchemy import Column, Table

from outlast.db.columns import JsonText, Label, Moment, Prose
from outlast.db.tables import metadata

# A connection's credential and tokens are in the secrets table, under an owner name that no agent
# can have.
connections = Table(
    "outlast_connections",
    metadata,
    Column("id", Label, primary_key=True),
    Column("installation", Label, nullable=False),
    Column("settings", JsonText, nullable=False),
    Column("connector", JsonText, nullable=False),
    # The worker that set this is refreshing the token. Other workers wait until this time at most.
    Column("refreshing_until", Moment),
    # Why the last test failed, or the provider refused the credential.
    Column("fault", Prose),
    Column("created_at", Moment, nullable=False),
)
