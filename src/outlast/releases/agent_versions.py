"""Ties each version of an agent to the digest that its folder had when it was first served."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.db.rows import add_new
from outlast.db.transaction import Tx
from outlast.releases.tables import agent_versions


@dataclass(frozen=True)
class AgentVersion:
    agent: str
    version: str
    digest: str


def digest_of(folder: Path) -> str:
    """Hash a folder's files. Hidden files, bytecode and the style of line endings are ignored."""
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    own = sorted(n for n in names if not any(p.startswith((".", "__pycache__")) for p in n.parts))
    contents = ((folder / name).read_bytes().replace(b"\r\n", b"\n") for name in own)
    hashes = (hashlib.sha256(content).hexdigest() for content in contents)
    return digest(*(name.as_posix() for name in own), *hashes)[:16]


def require_unchanged(tx: Tx, versions: Sequence[AgentVersion]) -> None:
    for each in versions:
        served = sa.select(agent_versions.c.digest).filter_by(
            agent=each.agent, version=each.version
        )
        if tx.scalar(served) not in (None, each.digest):
            raise OutlastError(
                "version_changed",
                f"The folder of the agent '{each.agent}' has changed since its version "
                f"{each.version} was first served. Give it a new version=.",
            )


def publish(tx: Tx, versions: Sequence[AgentVersion]) -> None:
    add_new(tx, agent_versions, [vars(each) for each in versions])
    require_unchanged(tx, versions)
