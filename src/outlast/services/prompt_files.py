"""Filling the catalogue of prompts from a workspace's files."""

from collections.abc import Mapping
from datetime import datetime

from outlast.store import versions
from outlast.store.database import Tx
from outlast.store.versions import Address

FILE = "(file)"
"""The author of a version that came from the workspace's `prompts` folder."""


def takes_file(tx: Tx, address: Address, text: str) -> bool:
    """Whether a file has news for the catalogue. It has none once somebody has edited there."""
    known = versions.history(tx, address)
    return all(v.author == FILE for v in known) and not (known and known[0].value == text)


def seed(
    tx: Tx, agent: str, files: Mapping[str, str], declared: Mapping[str, list[str]], now: datetime
) -> None:
    """Take in an agent's prompt files, and note the variables that each instruction may use."""
    for name, text in files.items():
        versions.guard(tx, address := Address("prompts", agent, name))
        if takes_file(tx, address, text):
            versions.add(tx, address, text, FILE, now, publish=True)
    for other in versions.current(tx, "declared", [agent]).keys() - declared.keys():
        versions.withdraw(tx, Address("declared", agent, other))
    for key, variables in declared.items():
        versions.add(tx, Address("declared", agent, key), variables, None, now, publish=True)
