"""The tables of API keys and of the Studio's sign-ins."""

from sqlalchemy import Boolean, Column, Table

from outlast.db.columns import JsonText, Label, Moment
from outlast.db.tables import metadata

keys = Table(
    "outlast_keys",
    metadata,
    Column("id", Label, primary_key=True),
    Column("name", Label, nullable=False),
    Column("hash", Label, nullable=False, unique=True),
    Column("scope", Label, nullable=False),
    Column("agents", JsonText, nullable=False),
    Column("may_approve", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
    Column("held_at", Moment),
    Column("workflows", JsonText),
    Column("roles", JsonText),
    Column("on_behalf", Boolean),
    Column("expires_at", Moment),
)


sign_ins = Table(
    "outlast_sign_ins",
    metadata,
    Column("hash", Label, primary_key=True),
    Column("key_id", Label, nullable=False),
    Column("expires_at", Moment, nullable=False),
    # Set, with an empty `key_id`, for somebody who has signed in through an identity provider.
    Column("staff", JsonText),
)
