"""Formats a reply as a response. The whole of it is what its stream of events ends with."""

import contextlib
from collections.abc import AsyncGenerator, Iterator, Mapping

from outlast.agents.records import ChatOptions
from outlast.chat.replies import ReplyEnd, TextDelta
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import ToolCall
from outlast.protocols.chat import Exchange
from outlast.protocols.http import frame
from outlast.protocols.openai.response import annotations_of, error_body
from outlast.protocols.openai.responses.ids import ResponseId

Events = Iterator[dict[str, Json]]

_INCOMPLETE = {"length": "max_output_tokens", "filtered": "content_filter"}


class ResponseWriter:
    def __init__(
        self, exchange: Exchange, asks: ChatOptions, *, is_background: bool, **echoed: Json
    ) -> None:
        self._exchange, self._id = exchange, ResponseId(exchange.id, exchange.after, is_background)
        self._asks, self._echoed = asks, echoed
        self._items: list[Json] = []
        self._open: Json = None
        self._pieces: list[str] = []

    def response(self, status: str, **fields: Json) -> Json:
        tools = [
            {
                "type": "function",
                "strict": False,
                **t.model_dump(include={"name", "description", "parameters"}),
            }
            for t in self._asks.tools
        ]
        return {
            "id": self._id.spelled(),
            "object": "response",
            "created_at": int(self._exchange.began_at.timestamp()),
            "model": self._exchange.agent,
            "status": status,
            "background": self._id.is_background,
            "output": [*self._items],
            "instructions": self._asks.system or None,
            "tools": tools,
            "tool_choice": "required" if self._asks.must_call else "auto",
            "parallel_tool_calls": True,
            **dict.fromkeys(("error", "incomplete_details", "usage", "metadata")),
            **self._echoed,
            **fields,
        }

    def whole(self, _: Exchange, reasoning: str, text: str, ending: ReplyEnd) -> Json:
        parts: list[TextDelta | ReplyEnd] = [
            TextDelta(reasoning, is_reasoning=True),
            TextDelta(text),
            ending,
        ]
        events = [event for part in parts for event in self._events(part)]
        return events[-1]["response"]

    async def frames(self, starting_after: int = -1) -> AsyncGenerator[bytes]:
        number = -1
        async with contextlib.aclosing(self._stream()) as events:
            async for event in events:
                if (number := number + 1) > starting_after or event["type"] == "error":
                    yield frame(event | {"sequence_number": number}, event=event["type"])

    async def _stream(self) -> AsyncGenerator[dict[str, Json]]:
        for kind in ("created", "in_progress"):
            yield {"type": f"response.{kind}", "response": self.response("in_progress")}
        try:
            async for part in self._exchange.reply:
                for event in self._events(part):
                    yield event
        except OutlastError as error:
            body = error_body(error)  # Some clients read it flat, and others nested.
            yield {**body["error"], **body, "type": "error"}

    def _events(self, part: TextDelta | ReplyEnd) -> Events:
        if isinstance(part, ReplyEnd):
            yield from self._end(part)
        elif part.text:
            kind = "reasoning" if part.is_reasoning else "message"
            if self._open is None or self._open["type"] != kind:
                yield from self._close()
                yield from self._begin(kind)
            self._pieces.append(part.text)
            yield self._of_part("text.delta", delta=part.text)

    def _begin(self, kind: str) -> Events:
        if kind == "reasoning":
            yield self._added("rs", {"type": kind, "summary": []})
        else:
            yield self._added("msg", {"type": kind, "role": "assistant", "content": []})
        yield self._of_part("part.added", part=self._part(""))

    def _close(self, ending: ReplyEnd | None = None) -> Events:
        if self._open is None:
            return
        text, is_message = "".join(self._pieces), self._open["type"] == "message"
        cited = annotations_of(text, ending) if ending and is_message else []
        annotations = [{"type": "url_citation", **each["url_citation"]} for each in cited]
        for index, each in enumerate(annotations):
            yield self._of_part("text.annotation.added", annotation=each, annotation_index=index)
        part = self._part(text) | ({"annotations": annotations} if annotations else {})
        yield self._of_part("text.done", text=text)
        yield self._of_part("part.done", part=part)
        yield self._done({"content" if is_message else "summary": [part]})

    def _call(self, call: ToolCall) -> Events:
        arguments = call.arguments.strip() or "{}"
        item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": ""}
        yield self._added("fc", item)
        yield self._of_item("function_call_arguments.delta", delta=arguments)
        yield self._of_item("function_call_arguments.done", name=call.name, arguments=arguments)
        yield self._done({"arguments": arguments})

    def _end(self, ending: ReplyEnd) -> Events:
        yield from self._close(ending)
        for call in ending.calls:
            yield from self._call(call)
        tokens, reason = ending.tokens, _INCOMPLETE.get(ending.completion)
        usage = {
            "input_tokens": tokens.input,
            "input_tokens_details": {
                "cached_tokens": tokens.cached,
                "cache_write_tokens": tokens.cache_write,
            },
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
            "total_tokens": tokens.input + tokens.output,
        }
        status, details = ("incomplete", {"reason": reason}) if reason else ("completed", None)
        response = self.response(status, usage=usage, incomplete_details=details)
        yield {"type": f"response.{status}", "response": response}

    def _added(self, prefix: str, item: Mapping[str, Json]) -> dict[str, Json]:
        id = f"{self._id.spelled(prefix)}_{len(self._items)}"
        self._open, self._pieces = {"id": id, "status": "in_progress", **item}, []
        return self._of_item("output_item.added", item=self._open)

    def _done(self, fields: Mapping[str, Json]) -> dict[str, Json]:
        event = self._of_item(
            "output_item.done", item={**self._open, **fields, "status": "completed"}
        )
        self._items.append(event["item"])
        self._open = None
        return event

    def _part(self, text: str) -> dict[str, Json]:
        if self._open["type"] == "reasoning":
            return {"type": "summary_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _of_item(self, name: str, /, **fields: Json) -> dict[str, Json]:
        place = {"item_id": self._open["id"], "output_index": len(self._items)}
        return {"type": f"response.{name}", **place, **fields}

    def _of_part(self, name: str, **fields: Json) -> dict[str, Json]:
        if self._open["type"] == "reasoning":
            return self._of_item(f"reasoning_summary_{name}", summary_index=0, **fields)
        if name.startswith("part"):
            return self._of_item(f"content_{name}", content_index=0, **fields)
        return self._of_item(f"output_{name}", content_index=0, logprobs=[], **fields)
