"""`outlast chat --project`: the terminal as the host of an agent in a child process."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from outlast.cli.output import compact, complain, print_json, say
from outlast.core.errors import OutlastError
from outlast.core.files import File
from outlast.core.host_protocol.commands import ApprovalDecision, PermissionMode
from outlast.core.host_protocol.events import ApprovalRequest, QuestionRequest
from outlast.host import AgentSession

_CHOICES = {"y": "acceptOnce", "a": "acceptForSession"}


@dataclass
class ProjectChat:
    agent: str
    project: Path
    mode: PermissionMode
    resume: str | None
    as_json: bool
    _lines: "asyncio.Queue[str | None]" = field(default_factory=asyncio.Queue)
    _keyboard: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self, message: str | None, files: Sequence[File]) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read_stdin, args=[loop], daemon=True).start()
        async with AgentSession(
            agent=self.agent,
            workspace=Path.cwd(),
            cwd=self.project,
            resume=self.resume,
            permission_mode=self.mode,
            on_approval=self._approve,
            on_question=self._answer,
        ) as session:
            if not self.as_json:
                session.on("text", lambda text: say(text, end=""))
                session.on("tool_use", lambda use: say(f"\n[{use.tool} {compact(use.args)}]"))
            if message is None and sys.stdin.isatty():
                say(f"Ctrl-D leaves, and --session {session.session_id} comes back.")
            for _ in range(session.init.resumed_runs or 0):
                await self._conclude(session, is_last=False)
            while (text := message or await self._typed("> " * sys.stdin.isatty())) is not None:
                if text:
                    await session.send(text, files=files)
                    await self._conclude(session, is_last=bool(message))
                    files = ()
                if message:
                    return

    async def _conclude(self, session: AgentSession, *, is_last: bool) -> None:
        result = await session.next_result()
        if self.as_json:
            told = {"run_id": result.trace_id, "session": session.session_id}
            print_json(told | {"text": result.result or "", "waits": []})
        else:
            say()
        if result.is_error:
            error = OutlastError("run_failed", result.error or "")
            if is_last or not sys.stdin.isatty():
                raise error
            complain(error)

    async def _approve(self, request: ApprovalRequest) -> ApprovalDecision:
        asked = f"{request.reason} {compact(request.args, 100_000)}\n[y]es, [a]lways or [n]o? "
        choice = (await self._typed(asked) or "").lower()
        is_short = choice in ("y", "yes", "a", "always")
        return ApprovalDecision.of({"kind": _CHOICES[choice[0]]} if is_short else False)

    async def _answer(self, request: QuestionRequest) -> str | None:
        return await self._typed(f"{request.question} {' / '.join(request.options or ())}\n")

    async def _typed(self, prompt: str) -> str | None:
        """Return the next line, or None once there are no more."""
        async with self._keyboard:
            say("" if self.as_json and not sys.stdin.isatty() else prompt, end="")
            if (line := await self._lines.get()) is None:
                self._lines.put_nowait(None)
            return line

    def _read_stdin(self, loop: asyncio.AbstractEventLoop) -> None:
        """It reads unbuffered, so that it holds no lock when the program exits."""
        with contextlib.suppress(RuntimeError), open(0, "rb", 0, closefd=False) as stdin:
            for line in stdin:
                text = line.decode(errors="replace").strip()
                loop.call_soon_threadsafe(self._lines.put_nowait, text)
            loop.call_soon_threadsafe(self._lines.put_nowait, None)
