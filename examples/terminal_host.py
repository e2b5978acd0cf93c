"""A terminal host: `python terminal_host.py WORKSPACE [SESSION]`, in the project's folder."""

import asyncio
import sys

from outlast.host import AgentSession, ApprovalDecision, ApprovalRequest, QuestionRequest

CHOICES = {"y": ApprovalDecision(kind="acceptOnce"), "a": ApprovalDecision(kind="acceptForSession")}
keyboard = asyncio.Lock()


async def read(prompt: str) -> str:
    async with keyboard:
        print(prompt, end="", flush=True)
        return (await asyncio.to_thread(sys.stdin.readline)).strip()


async def approve(request: ApprovalRequest) -> ApprovalDecision:
    choice = await read(f"\nRun {request.tool} with {request.args!r}? [y]es, [a]lways, [n]o: ")
    return CHOICES.get(choice[:1].lower(), ApprovalDecision(kind="decline"))


async def answer(request: QuestionRequest) -> str:
    return await read(f"\n{request.question!r} {request.options or ''} ")


def show(text: str) -> None:
    print("".join(c for c in text if c.isprintable() or c in "\n\t"), end="", flush=True)


async def main(workspace: str, resume: str | None = None) -> None:
    async with AgentSession(
        workspace=workspace, resume=resume, on_approval=approve, on_question=answer
    ) as session:
        session.on("text", show)
        session.on("tool_use", lambda event: show(f"\n[{event.tool}]\n"))
        print(f"Session {session.session_id}. An empty line ends it.")
        for _ in range(session.init.resumed_runs or 0):
            await session.next_result()
        while text := await read("\n> "):
            await session.send(text)
            show((await session.next_result()).error or "")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
