"""Files on their way to a model, and files that a tool returns."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from outlast.agents.records import RunAreas
from outlast.core.codec import Json, dumps
from outlast.core.documents import Citation
from outlast.core.errors import OutlastError
from outlast.core.files import Attachment, File, attachments_of
from outlast.core.messages import Message
from outlast.core.secrets import masked
from outlast.durable.scope import require_step
from outlast.services.scope import step_platform
from outlast.sessions.files import SessionFiles
from outlast.sessions.session import SessionData

_WITH_FILES = "outlast.result_with_files"
"""Marks a step's value as a result with its files and citations. This is a stored format."""


async def loaded(messages: Sequence[Message], home: RunAreas) -> list[Message]:
    """Return the messages with the bytes of their files loaded."""

    async def with_bytes(message: Message) -> Message:
        files = [await _stored_in(home).loaded(step_platform(), file) for file in message.files]
        return message.model_copy(update={"files": files})

    return [await with_bytes(message) if message.files else message for message in messages]


async def store_files(
    result: Json, home: RunAreas, offered: Sequence[Citation], sent: Sequence[Attachment]
) -> Json:
    """Store each `File` in a tool's result, and replace it with its path, for the journal."""
    found: list[File] = []
    _replaced(result, found.append)
    # Also wrap a result that imitates the wrapper, so that it cannot refer to a stored file.
    if not (found or offered or sent or _has_files(result)):
        return result
    try:
        files = await asyncio.to_thread(attachments_of, found)
        owner = home.owner or require_step().origin.name
        await SessionFiles(owner, home.results).save(step_platform(), files)
    except OutlastError as error:
        problem = f"{error.message} The tool did run, so any effect has happened."
        raise OutlastError(error.code, problem) from None
    paths = (file.path for file in files)
    value = _replaced(result, lambda _: next(paths))
    place = {} if home.results == home.state else {"area": home.results, "owner": home.owner}
    parts = {
        "sent": [file.model_dump(exclude_defaults=True) | place for file in sent],
        "citations": [each.model_dump(exclude_none=True) for each in offered],
    }
    return {
        "type": _WITH_FILES,
        "value": value,
        "files": [file.model_dump(exclude_defaults=True) | place for file in files],
        **{name: part for name, part in parts.items() if part},
    }


def split_files(value: Json) -> tuple[Json, dict[str, object]]:
    """Split what `store_files` returned into the result, and the other fields of its message."""
    if not _has_files(value):
        return value, {}
    return value["value"], {
        "files": [Attachment.model_validate(file) for file in value["files"]],
        "sent": [Attachment.model_validate(file) for file in value.get("sent", ())],
        "citations": [Citation.model_validate(each) for each in value.get("citations", ())],
    }


def _has_files(value: Json) -> bool:
    return isinstance(value, dict) and value.get("type") == _WITH_FILES


def _replaced(value: Json, replace: Callable[[File], Json]) -> Json:
    if isinstance(value, list):
        return [_replaced(item, replace) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "outlast.file":
        with contextlib.suppress(ValidationError):
            file = File.model_validate_json(dumps(value))
            return replace(file.model_copy(update={"data": masked(file.data)}))
    return {key: _replaced(item, replace) for key, item in value.items()}


def _stored_in(home: RunAreas) -> SessionFiles:
    return SessionData(require_step().origin.name, home.state).files
