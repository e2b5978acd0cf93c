"""Filling the catalogue of prompts from a workspace's files."""

from collections.abc import Collection, Mapping
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path

from outlast.core.errors import OutlastError
from outlast.db.transaction import Tx
from outlast.services import versions
from outlast.services.versions import Version, VersionKey

FILE = "(file)"
"""The author of a version that came from the workspace's `prompts` folder."""


def overriding_edit(tx: Tx, address: VersionKey) -> Version | None:
    """Return the published edit that overrides the prompt's file, if any. Drafts do not count."""
    edits = (v for v in versions.history(tx, address) if v.author != FILE and v.published_at)
    return next(edits, None)


def takes_file(tx: Tx, address: VersionKey, text: str) -> bool:
    """Return whether to store the file's text: it has changed, and no edit overrides it."""
    last = next((v.value for v in versions.history(tx, address) if v.author == FILE), None)
    return text != last and not overriding_edit(tx, address)


def require_not_emptied(tx: Tx, address: VersionKey, text: str) -> None:
    if not text and (present := versions.get(tx, address)) and present.value.strip():
        raise OutlastError(
            "prompt_would_empty",
            f"The file of the prompt {address.key!r} of '{address.owner}' is empty, and would "
            "replace its text. "
            "To empty it, publish an empty text with `outlast prompts set --publish --force`.",
        )


def seed(
    tx: Tx, agent: str, files: Mapping[str, str], declared: Mapping[str, list[str]], now: datetime
) -> None:
    """Store an agent's prompt files, and record the variables that each instruction may use."""
    for name, text in files.items():
        versions.guard(tx, address := VersionKey("prompts", agent, name))
        if takes_file(tx, address, text):
            require_not_emptied(tx, address, text)
            versions.add(tx, address, text, FILE, now, publish=True, even_if_same=True)
    for other in versions.current(tx, "declared", [agent]).keys() - declared.keys():
        versions.withdraw(tx, VersionKey("declared", agent, other))
    for key, variables in declared.items():
        versions.add(tx, VersionKey("declared", agent, key), variables, None, now, publish=True)


def misnamed_file(folder: Path, key: str, keys: Collection[str], *, takes_any: bool) -> Path | None:
    """Return a file in an agent's folder that seems to be the prompt `key` under a wrong name.

    Args:
        keys: The prompt keys that are in use. Files with these names are not misnamed.
        takes_any: Suspect any other `prompts/*.md` file, even if its name is not similar.
    """
    meant = [key.lower(), "prompt", "instructions", "system"]
    for file in sorted([*folder.glob("[Pp]rompt*/*"), *folder.glob("*.md")]):
        is_prompt = file.parent.name == "prompts" and file.suffix == ".md"
        if (
            file.name.startswith(("_", "."))
            or file.suffix == ".py"
            or (is_prompt and file.stem in keys)
        ):
            continue
        if (is_prompt and takes_any) or get_close_matches(
            file.name.lower().partition(".")[0], meant, cutoff=0.8
        ):
            return file
    return None
