"""How a row says whose it is: by two columns, or by a name that begins with a partition's path."""

from typing import Any

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.db.columns import Label

Condition = sa.ColumnElement[bool]


def columns() -> tuple[sa.Column[str], sa.Column[str]]:
    return sa.Column("tenant", Label), sa.Column("user_id", Label)


def values(partition: Partition | None) -> dict[str, Any]:
    return {"tenant": partition and partition.tenant, "user_id": partition and partition.user}


def rows_of(table: sa.Table, partition: Partition) -> Condition:
    """Match a person's rows, or those of a tenant and all its people."""
    in_tenant = table.c.tenant == partition.tenant
    return in_tenant if partition.user is None else in_tenant & (table.c.user_id == partition.user)


def names_of(name: sa.ColumnElement[str], partition: Partition) -> Condition:
    """The same, for names. Not `LIKE`, which ignores letter case on SQLite."""
    return sa.func.substr(name, 1, len(partition.path)) == partition.path
