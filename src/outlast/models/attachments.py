"""Putting a conversation's files into the form that a model takes."""

import asyncio
import base64
from collections.abc import Callable, Sequence

from outlast.core.errors import OutlastError
from outlast.core.files import Attachment
from outlast.core.messages import Message, ToolSpec
from outlast.core.secrets import masked

MAX_INLINE = 100_000
"""The most characters of a file that a model gets at once, if it has a tool to read the rest."""
FROM_TOOLS = "[The files that the tools above returned]"

PdfText = Callable[[str, bytes], str]
"""Takes a PDF's name and bytes, and returns its text. Raises OutlastError."""


def can_read_files(tools: Sequence[ToolSpec]) -> bool:
    return any(tool.name in ("read_file", "read_result") for tool in tools)


async def inlined(
    messages: Sequence[Message], pdf_text: PdfText | None, *, can_read_on: bool
) -> list[Message]:
    """Move text files into `content` and image files into `images`.

    PDFs become text too, unless `pdf_text` is None. Few protocols allow media in a tool's result,
    so such media follow in a user message.
    """
    if not any(message.files or message.images for message in messages):
        return [*messages]
    ready: list[Message] = []
    media = Message(role="user", content=FROM_TOOLS)
    from_tools = media
    for position, message in enumerate(messages, 1):
        following = messages[position] if position < len(messages) else None
        if message.files:
            is_request = following is None and message.role == "user"
            message = await _with_files(message, pdf_text, can_read_on, is_request)
        if message.role == "tool" and (message.images or message.files):
            more = {
                "images": from_tools.images + message.images,
                "files": from_tools.files + message.files,
            }
            from_tools = media.model_copy(update=more)
            message = message.model_copy(update={"images": [], "files": []})
        ready.append(message)
        if from_tools is not media and (following is None or following.role != "tool"):
            ready.append(from_tools)
            from_tools = media
    return ready


def without_earlier_images(messages: Sequence[Message]) -> list[Message]:
    """Replace images with a note, except in a final user message.

    The sender of that message can be shown the refusal. An earlier image must not end the session.
    """
    note = "[An image is left out here, because this model refuses it.]"
    is_request = messages[-1].role == "user" and messages[-1].content != FROM_TOOLS
    return [
        message.model_copy(update={"images": [], "content": f"{message.content}\n{note}".strip()})
        if message.images and not (is_request and message is messages[-1])
        else message
        for message in messages
    ]


def data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{base64.b64encode(file.data or b'').decode()}"


async def _with_files(
    message: Message, pdf_text: PdfText | None, can_read_on: bool, is_request: bool
) -> Message:
    texts, images, pdfs = [message.content], [*message.images], []
    for file in message.files:
        if file.data is None:
            text = "[This file is no longer stored.]"
        elif file.kind == "text":
            text = _decoded(file, file.data, can_read_on)
        elif file.kind == "image":
            images.append(data_url(file))
            text = "[The image is attached.]"
        elif file.kind == "other":
            text = f"[{file.size:,} bytes of {file.media_type}, which cannot be shown.]"
        elif pdf_text is None:
            pdfs.append(file)
            text = "[The PDF is attached.]"
        else:
            text = await _extracted(file.name, file.data, pdf_text, is_request)
        texts.append(f'<file path="{file.path}">\n{masked(text)}\n</file>')
    content = "\n\n".join(filter(None, texts))
    return message.model_copy(update={"content": content, "images": images, "files": pdfs})


def _decoded(file: Attachment, data: bytes, can_read_on: bool) -> str:
    text = masked(data.decode(file.encoding or "utf-8", errors="replace"))
    if len(text) <= MAX_INLINE or not can_read_on:
        return str(text)
    return (
        f"{text[:MAX_INLINE]}\n[The file has {len(text):,} characters. Read or search it for "
        "the rest.]"
    )


async def _extracted(name: str, data: bytes, pdf_text: PdfText, is_request: bool) -> str:
    """Return a PDF's text.

    If the PDF is unreadable, raise when the user has just sent it. For an earlier PDF, return a
    note, so that the session can continue.
    """
    try:
        return await asyncio.to_thread(pdf_text, name, data)
    except OutlastError as error:
        problem = f"This model takes no PDFs, and their text cannot be had. {error.message}"
        if is_request:
            raise OutlastError("model_request_refused", problem) from None
        return f"[{problem}]"
