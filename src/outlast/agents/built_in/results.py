"""Results that are too long for a model. They go to a file, and the model sees both ends."""

import json
import re
from collections.abc import Callable

from outlast.agents.tool_context import current_folder
from outlast.core.codec import Json
from outlast.core.events import CommandOutput
from outlast.core.key_prefixes import RESULTS, RUN_RESULTS
from outlast.durable.scope import require_step

SPILL_OVER = 40_000
MAX_OUTPUT = 20_000
"""The same, for what a command writes to one stream."""
MAX_STREAMED = 200_000
PREVIEW = 2_000


async def spill(name: str, result: Json, preview: int = PREVIEW) -> str:
    """Write a large result to a file, and return the text that the model gets instead."""
    folder, text = current_folder(), _as_lines(result)
    path = f"{RESULTS if folder.private == folder.area else RUN_RESULTS}/{name}.txt"
    await folder.write(path, [text.encode(errors="replace")])
    about = f"[The result has {len(text):,} characters, so it is in {path}. Read or search that.]"
    return f"{about}\n{ends_of(text, preview)}"


def ends_of(text: str, size: int) -> str:
    half, over = size // 2, len(text) - size
    return f"{text[:half]}\n[{over:,} characters left out]\n{text[-half:]}" if over > 0 else text


async def command_output(stream: str, text: str) -> str:
    """Return what the model gets of a command's output. Call this inside the command's tool."""
    if "\0" in text:
        return "[Binary output is not shown. Write it to a file.]\n" + _text_after_binary(text)
    name = f"{stream}-{require_step().step.idempotency_key[-8:]}"
    return text if len(text) <= MAX_OUTPUT else await spill(name, text, 4 * PREVIEW)


def output_events() -> Callable[[str], None]:
    """Return a listener that puts a command's lines among the run's events."""
    step, room = require_step(), MAX_STREAMED

    def emit(lines: str) -> None:
        nonlocal room
        if room > 0 and "\0" not in lines:
            step.emit(CommandOutput(step_id=step.step.step_id, delta=lines[:room]))
            room -= len(lines)

    return emit


def _text_after_binary(text: str) -> str:
    return re.split("[\0\ufffd]", text[-PREVIEW:])[-1].partition("\n")[2]


def _as_lines(result: Json) -> str:
    """JSON gets a line for each value, and real line breaks in its texts."""
    if isinstance(result, str):
        return result
    indented = json.dumps(result, ensure_ascii=False, indent=1)
    return re.sub(r"\\.", lambda escape: "\n" if escape[0] == r"\n" else escape[0], indented)
