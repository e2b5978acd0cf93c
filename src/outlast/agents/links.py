"""Adding links to an answer, for the files that the agent has sent since its last one."""

import itertools
import re
from collections.abc import Sequence

from outlast.agents.records import RunAreas
from outlast.agents.tool_context import current_folder
from outlast.core.messages import Message
from outlast.engine.store import runs
from outlast.services.scope import step_platform
from outlast.sessions import message_history

LIFETIME = "7d"


async def with_links(
    answer: Message, branch: Sequence[Message], home: RunAreas, run_id: str, *, is_text: bool
) -> Message:
    """The model gets its answer back without them, since whoever holds a link can use it."""
    since = [*itertools.takewhile(lambda message: not _is_answer(message), reversed(branch))]
    if any(message.source == "summary" for message in since):  # The branch may lack some.
        read = step_platform().store.read
        since = (await read(message_history.of_run, await read(runs.get, run_id)))[::-1]
    sent = {file.path: file for message in reversed(since) for file in message.sent}
    if not sent:
        return answer
    folder, links = current_folder(home), []
    for file in sent.values() if is_text else ():
        key = (file.area or home.state) + file.path
        if url := (await folder.bucket.signed_download_url(key, expires_in=LIFETIME)).data:
            links.append(f"[{re.sub(r'[][`*&]', _escaped, file.name)}]({url})")
    linked = {"content": "\n\n".join([answer.content, *links]), "sent": [*sent.values()]}
    return answer.model_copy(update=linked | {"rewritten": {"content": answer.content}})


def _is_answer(message: Message) -> bool:
    is_said = message.role == "assistant" and message.source is None
    return is_said and not message.tool_calls


def _escaped(found: re.Match[str]) -> str:
    return f"\\{found[0]}"
