"""The three official clients, each as a chat window that resends all that it shows."""

import asyncio
import json
import shutil
import subprocess
import uuid
from pathlib import Path

import anthropic
import openai

from tests.kit import missing

FRONTEND = Path(__file__).parent / "frontend"


class Failed(Exception):
    """An AG-UI run that was refused, or ended in an error."""


ERRORS = (openai.APIError, anthropic.APIError, Failed)


def find_node():
    return ((FRONTEND / "node_modules").exists() and shutil.which("node")) or missing(
        "@ag-ui/client"
    )


async def run_node(*arguments, **options):
    command = [find_node(), *arguments]
    done = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Window:
    def __init__(self, url, agent, session):
        self.agent, self.session, self.messages = agent, session, []
        self.headers = {"x-outlast-session": session} if session else {}
        self.open(url)

    def say(self, text, **options):
        return self.send({"role": "user", "content": text}, **options)

    def close(self):
        self.client.close()


class OpenAIWindow(Window):
    def open(self, url):
        self.client = openai.OpenAI(base_url=f"{url}/openai/v1", api_key="any")

    def send(self, *new, **options):
        self.messages += new
        request = {"model": self.agent, "messages": self.messages, "extra_headers": self.headers}
        with self.client.chat.completions.stream(**request | options) as stream:
            self.reply = stream.get_final_completion()
        [choice] = self.reply.choices
        assert choice.finish_reason
        self.messages.append(choice.message.model_dump(exclude_none=True))
        return choice.message.content


class AnthropicWindow(Window):
    def open(self, url):
        self.client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="any")

    def send(self, *new, **options):
        self.messages += new
        request = {"model": self.agent, "messages": self.messages, "extra_headers": self.headers}
        with self.client.messages.stream(max_tokens=100, **request | options) as stream:
            assert [event.type for event in stream][-1] == "message_stop"
            self.reply = stream.get_final_message()
        self.messages.append({"role": "assistant", "content": self.reply.to_dict()["content"]})
        return "".join(block.text for block in self.reply.content if block.type == "text")


class AguiWindow(Window):
    def open(self, url):
        self.state, self.events = {}, []
        command = [
            find_node(),
            FRONTEND / "run.js",
            f"{url}/agui/v1/agents/{self.agent}",
            self.session,
        ]
        self._node = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def send(self, *new, **options):
        self.messages += [{"id": str(uuid.uuid4()), **message} for message in new]
        print(
            json.dumps({"messages": self.messages, "state": self.state, **options}),
            file=self._node.stdin,
            flush=True,
        )
        done = json.loads(self._node.stdout.readline())
        self.messages, self.state, self.events = done["messages"], done["state"], done["events"]
        assert done["warnings"] == []
        if "abortAt" not in options:
            if done["thrown"] or self.events[-1]["type"] == "RUN_ERROR":
                raise Failed(done["thrown"] or self.events[-1]["message"])
            assert self.events[-1]["type"] == "RUN_FINISHED"
        return "".join(event["delta"] for event in self.seen("TEXT_MESSAGE_CONTENT"))

    def resume(self, *payloads, **options):
        """Answer the open interrupts in their order. None cancels one."""
        entries = [
            {"interruptId": interrupt["id"], "status": "cancelled"}
            | ({} if payload is None else {"status": "resolved", "payload": payload})
            for interrupt, payload in zip(self.outcome["interrupts"], payloads, strict=True)
        ]
        return self.send(resume=entries, **options)

    def seen(self, type):
        return [event for event in self.events if event["type"] == type]

    @property
    def outcome(self):
        return self.events[-1]["outcome"]

    def close(self):
        self._node.kill()
        self._node.communicate()


WINDOWS = {"openai": OpenAIWindow, "anthropic": AnthropicWindow, "agui": AguiWindow}
