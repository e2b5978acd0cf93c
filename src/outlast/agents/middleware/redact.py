"""`Redact`: the model sees placeholders, and tools and the user get the real values.

Nothing is stored. A placeholder is a keyed hash of its value, and the model can know only those
whose values are in the request, so each call rebuilds what it needs to restore.
"""

import asyncio
import contextlib
import hmac
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from outlast.agents.middleware.interface import Middleware, ModelCall, ToModel
from outlast.agents.middleware.personal_data import KINDS, Finder, Span, matches_of
from outlast.agents.transcript import as_json
from outlast.core.codec import Json
from outlast.core.errors import UsageError
from outlast.core.messages import Message
from outlast.models.interface import ModelReply, Stream

Kind = str | re.Pattern[str] | Callable[[str], Iterable[str]]
Change = Callable[[str], str]

_PLACEHOLDER = re.compile(r"((?:EMAIL|IBAN|CARD|PHONE|VALUE)_[0-9a-f]{10})")
_LONGEST = 16


class Redact(Middleware):
    """Keeps personal data from the model, in its instruction, messages, files and tool results.

    Args:
        kinds: `"email"`, `"phone"`, `"card"`, `"iban"`, a regular expression, or a function that
            takes a text and returns the values in it. By default, the first four.

    Example:
        ```python
        Agent(name="support", middleware=[Redact("email", "card", r"ACCT-\\d+")])
        ```
    """

    streams = True

    def __init__(self, *kinds: Kind) -> None:
        named = [(name.upper(), find) for name, find in KINDS.items() if name in kinds or not kinds]
        own = [("VALUE", _finder(kind)) for kind in kinds if kind not in KINDS]
        self.finders = [*own, *named]

    async def wrap_model(self, request: ModelCall, proceed: ToModel) -> ModelReply:
        values, messages = _Values(self.finders, request.salt), request.messages
        if any(message.files for message in messages):
            messages = await request.files_as_text(messages)
        system, hidden = await asyncio.to_thread(values.hide_all, request.system, messages)
        stream = _RestoringStream(values, request.stream, request.restart)
        new = request.new and request.new + len(hidden) - len(request.messages)
        reply = await proceed(
            replace(
                request,
                system=system,
                messages=hidden,
                new=new,
                stream=stream,
                restart=stream.restart,
            )
        )
        stream.flush()
        return replace(reply, message=values.restored(reply.message, bool(request.answer_schema)))


class _Values:
    """The real values in one request, by their placeholders."""

    def __init__(self, finders: Sequence[tuple[str, Finder]], salt: str) -> None:
        self._finders, self._salt = finders, salt.encode()
        self.real: dict[str, str] = {}

    def hide_all(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Message]]:
        """A value that was restored in a reply may lack the context by which it was found."""
        seen: list[str] = []

        def hide(text: str) -> str:
            for label, find in self._finders:
                text = self._hidden(text, find, label)
            seen.append(text)
            return text

        system, hidden = _changed(system, hide), [_outgoing(each, hide) for each in messages]
        rest = _PLACEHOLDER.sub("\0", "\0".join(seen))
        if left := {value: name for name, value in self.real.items() if value in rest}:
            find = _any_of(left)

            def again(text: str) -> str:
                return _replaced(text, find, left.__getitem__)

            return _changed(system, again), [_outgoing(each, again) for each in hidden]
        return system, hidden

    def restore(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self.real.get(found[0], found[0]), text)

    def restored(self, message: Message, is_json: bool) -> Message:
        """Its `blocks` stay as the model wrote them, since only that model gets them back."""
        calls = [
            call.model_copy(update={"arguments": _changed(call.arguments, self.restore)})
            for call in message.tool_calls
        ]
        texts = {
            name: getattr(message, name) for name in ("content", "refusal", "reasoning_content")
        }
        real = {name: text and self.restore(text) for name, text in texts.items()}
        real |= {"content": _changed(message.content, self.restore)} if is_json else {}
        return message.model_copy(update=real | {"tool_calls": calls})

    def _hidden(self, text: str, find: Finder, label: str) -> str:
        def name_for(value: str) -> str:
            digest = hmac.digest(self._salt, value.encode(errors="surrogatepass"), "sha256")
            self.real[name := f"{label}_{digest.hex()[:10]}"] = value
            return name

        return _replaced(text, find, name_for)


class _RestoringStream:
    """Holds back the end of each piece for as long as it may be the start of a placeholder."""

    def __init__(self, values: _Values, stream: Stream, restart: Callable[[], None]) -> None:
        self._values, self._stream, self._restart = values, stream, restart
        self._held: dict[Literal["text", "reasoning"], str] = {}
        self._starts = {name[:n] for name in values.real for n in range(1, len(name))}

    def __call__(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        text = self._held.pop(kind, "") + delta
        ends = range(max(len(text) - _LONGEST, 0), len(text))
        cut = next((n for n in ends if text[n:] in self._starts), len(text))
        self._held[kind] = text[cut:]
        if cut:
            self._stream(kind, self._values.restore(text[:cut]))

    def restart(self) -> None:
        self._held.clear()
        self._restart()

    def flush(self) -> None:
        for kind, text in self._held.items():
            if text:
                self._stream(kind, text)


def _outgoing(message: Message, change: Change) -> Message:
    """Signed reasoning is left alone. The provider wrote it, and refuses it if it has changed."""
    texts = {name: getattr(message, name) for name in ("content", "refusal", "reasoning_content")}
    calls = [
        call.model_copy(update={"arguments": _changed(call.arguments, change)})
        for call in message.tool_calls
    ]
    blocks = [
        block.model_copy(update={"text": change(block.text)}) if block.kind == "text" else block
        for block in message.blocks
    ]
    hidden = {name: text and _changed(text, change) for name, text in texts.items()}
    return message.model_copy(update=hidden | {"tool_calls": calls, "blocks": blocks})


def _changed(text: str, change: Change) -> str:
    """JSON is changed value by value, so that it stays valid and its escapes hide nothing."""

    def walk(value: Json) -> Json:
        if isinstance(value, dict):
            return {change(key): walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        if isinstance(value, str):
            return _changed(value, change)
        return (
            changed
            if type(value) is int and (changed := change(str(value))) != str(value)
            else value
        )

    with contextlib.suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            data = json.loads(text)
            return text if (walked := walk(data)) == data else as_json(walked)
    return change(text)


def _replaced(text: str, find: Finder, name_for: Change) -> str:
    """Placeholders are not searched again. An escape such as `\\n` is no part of a value."""
    pieces = re.split(rf"({_PLACEHOLDER.pattern[1:-1]}|\\[nrt])", text)
    for number, piece in [*enumerate(pieces)][::2]:
        parts, done = list[str](), 0
        for start, end in find(piece):
            parts += piece[done:start], name_for(piece[start:end])
            done = end
        pieces[number] = "".join([*parts, piece[done:]])
    return "".join(pieces)


def _any_of(values: Iterable[str]) -> Finder:
    longest_first = sorted(set(values), key=len, reverse=True)
    return matches_of(re.compile("|".join(map(re.escape, longest_first))))


def _finder(kind: Kind) -> Finder:
    if callable(function := kind):

        def spans(text: str) -> Iterator[Span]:
            found = function(text) or ()
            return _any_of([found] if isinstance(found, str) else found)(text)

        return spans
    if isinstance(kind, re.Pattern) or (isinstance(kind, str) and not kind.isalpha()):
        try:
            return matches_of(re.compile(kind))
        except re.error as error:
            raise UsageError(f"{kind!r:.100} is no regular expression: {error}.") from None
    raise UsageError(
        f"Redact takes {', '.join(KINDS)}, a pattern or a function, not {kind!r:.100}."
    )
