"""A real model, from llama.cpp through a real server to the official clients."""

import json

import pytest

from tests.kit import write
from tests.kit.clients import AnthropicWindow, OpenAIWindow
from tests.kit.llama import llama_server

AGENT = 'from outlast import Agent\nagent = Agent(name="a", files=False, planning=False)'
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_text_usage_and_a_schema(tmp_path, serve):
    with llama_server(tmp_path) as env:
        server = serve(write(tmp_path / "real", {"agents/a/agent.py": AGENT}), env=env)
        window = AnthropicWindow(server.url, "a", "s")
        assert "Paris" in window.say("What is the capital of France?")
        assert min(window.reply.usage.input_tokens, window.reply.usage.output_tokens) > 3
        window.close()

        window = OpenAIWindow(server.url, "a", None)
        messages = [{"role": "user", "content": "Say something about cats."}]
        assert (
            len(
                list(
                    window.client.chat.completions.create(model="a", messages=messages, stream=True)
                )
            )
            > 5
        )
        shape = {"name": "city", "schema": CITY | {"additionalProperties": False}}
        answer = window.say(
            "Name a city.", response_format={"type": "json_schema", "json_schema": shape}
        )
        assert list(json.loads(answer)) == ["city"]
        window.close()
