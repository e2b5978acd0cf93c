"""OpenAI's Responses, with a reasoning model and nothing stored."""

import json

from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.kit.provider import Plain
from tests.kit.stand_ins.server import (
    CACHED,
    INPUT,
    OUTPUT,
    THOUGHT,
    Seen,
    StandIn,
    check_tool,
    events,
    media_in,
    require,
    signed,
)


class Responses(StandIn):
    PROVIDER, MODEL, PATH, CALL = "openai", "gpt-5.6", "/v1", "call_r"

    def read(self, request, path, headers):
        require(
            path == "/v1/responses",
            "Function tools with reasoning are not supported in /v1/chat/completions",
        )
        unknown = request.keys() - ResponseCreateParamsStreaming.__annotations__.keys()
        require(not unknown, f"Unknown parameter: {unknown}")
        seen = Seen(
            system=request.get("instructions") or "",
            is_forced=request.get("tool_choice") == "required",
        )
        seen.schema = request.get("text", {}).get("format", {}).get("schema")
        for tool in request.get("tools", []):
            check_tool(tool["name"], tool["parameters"])
            seen.tools[tool["name"]] = tool["parameters"]
        owed, thought = set(), None
        for item in request["input"]:
            if item.get("type") == "reasoning":
                thought = item.get("encrypted_content")
                require(
                    thought, "Item not found. Items are not persisted when `store` is false", 404
                )
                require(
                    thought == signed(item["id"]), "The encrypted content could not be verified"
                )
                seen.thoughts += 1
            elif item.get("type") == "function_call":
                owed.add(id := item["call_id"])
                require(len(id) <= 64, "call_id: string too long")
                is_whole = self.issued.get(id) is None or signed(self.issued[id]) == thought
                require(
                    is_whole, "function_call was provided without its required 'reasoning' item"
                )
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in owed, "No tool call found for function call output")
                owed.remove(item["call_id"])
                seen.results.append(self._text(item["output"], seen))
            elif item["role"] == "user":
                seen.said.append(self._text(item["content"], seen))
            elif item["role"] != "assistant":
                seen.system += self._text(item["content"], seen)
        require(not owed, "No tool output found for function call")
        return seen

    def _text(self, content, seen):
        parts = [{"text": content}] if isinstance(content, str) else content
        urls = (part.get("image_url") or part.get("file_data") for part in parts)
        seen.media += map(media_in, filter(None, urls))
        return "".join(part.get("text", "") for part in parts)

    def signature(self, request):
        return f"rs_{len(self.requests)}"

    def write(self, request, id, text, calls):
        is_given = "reasoning.encrypted_content" in request.get("include", [])
        summary = [{"type": "summary_text", "text": "".join(THOUGHT)}]
        thought = {
            "type": "reasoning",
            "id": id,
            "summary": summary,
            "encrypted_content": signed(id) if is_given else None,
        }
        opened = {
            "type": "reasoning_summary_part.added",
            "summary_index": 0,
            "part": {"type": "summary_text", "text": ""},
        }
        thinking = [
            {"type": "reasoning_summary_text.delta", "summary_index": 0, "delta": part}
            for part in THOUGHT
        ]
        items = [(thought, {"summary": [], "encrypted_content": None}, [opened, *thinking])]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {
                "type": "message",
                "id": f"msg_{id}",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
            written = [
                {"type": "output_text.delta", "content_index": 0, "delta": part, "logprobs": []}
                for part in self.pieces(text)
            ]
            items.append((message, {"content": []}, written))
        for call_id, name, given in calls:
            call = {
                "type": "function_call",
                "id": f"fc_{call_id}",
                "call_id": call_id,
                "name": name,
                "arguments": json.dumps(given),
            }
            items.append(
                (
                    call,
                    {"arguments": ""},
                    [{"type": "function_call_arguments.delta", "delta": call["arguments"]}],
                )
            )
        head = {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": request["model"],
            "output": [],
        }
        chunks = [{"type": "created", "response": head | {"status": "in_progress"}}]
        for index, (item, at_first, deltas) in enumerate(items):
            chunks.append(
                {"type": "output_item.added", "output_index": index, "item": item | at_first}
            )
            chunks += [each | {"output_index": index, "item_id": item["id"]} for each in deltas]
            chunks.append({"type": "output_item.done", "output_index": index, "item": item})
        usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        usage |= {
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens_details": {"reasoning_tokens": 5},
        }
        whole = head | {
            "status": "completed",
            "output": [item for item, *_ in items],
            "usage": usage,
        }
        chunks.append({"type": "completed", "response": whole})
        return events(
            each | {"type": f"response.{each['type']}", "sequence_number": n}
            for n, each in enumerate(chunks)
        )

    def error(self, refusal):
        return Plain(
            refusal.status, {"error": {"message": refusal.message, "param": None, "code": None}}
        )
