"""Which features a workspace uses, so that the Studio can put the others out of the way."""

import sqlalchemy as sa

from outlast.auth.tables import keys
from outlast.connect.tables import connections
from outlast.db.transaction import Tx
from outlast.engine.tables import runs, schedules
from outlast.evals.tables import evals
from outlast.models.tables import usage
from outlast.rag.tables import collections
from outlast.releases.tables import releases
from outlast.sandboxes.tables import sandboxes
from outlast.services.tables import analytics, objects, secrets, versions

_HAS_ROWS = {
    # For IS NOT NULL, SQLite would read the whole table in place of the index.
    "accounts": runs.select().where(runs.c.user_id > "").exists()
    | runs.select().where(runs.c.tenant > "").exists()
    | usage.select().where(usage.c.user_id > "").exists(),
    "analytics": analytics.select().exists(),
    "config": versions.select().filter_by(space="config").exists(),
    "connections": connections.select().exists() | sandboxes.select().exists(),
    "documents": collections.select().exists(),
    "evals": evals.select().exists(),
    "keys": keys.select().exists(),
    "prompts": versions.select().filter_by(space="prompts", owner="").exists(),
    "releases": sa.select(releases.c.id).exists(),
    "schedules": schedules.select().exists(),
    "secrets": secrets.select().where(~secrets.c.owner.startswith("connection:")).exists(),
    "storage": objects.select().exists(),
}
_QUERY = sa.select(*_HAS_ROWS.values())


def without_data(tx: Tx) -> set[str]:
    return {name for name, has in zip(_HAS_ROWS, tx.execute(_QUERY).one(), strict=True) if not has}
