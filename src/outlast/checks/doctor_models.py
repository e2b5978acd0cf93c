"""`outlast doctor` on models: whether each is set up and, on request, whether it works."""

import asyncio
from dataclasses import replace
from typing import Literal

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.models.bound import BoundModel
from outlast.models.config import EMBEDDING, RERANKER
from outlast.models.interface import ModelChoice, name_of
from outlast.models.registry import ModelRegistry
from outlast.models.trial import try_out
from outlast.runtime.workspace import Workspace

Status = Literal["ok", "optional", "problem"]


class Finding(Record):
    topic: str
    status: Status
    """`optional` means that something is missing, but the workspace is not known to need it."""
    detail: str


async def model_findings(
    models: ModelRegistry, workspace: Workspace, *, call: bool
) -> list[Finding]:
    agents = workspace.agents.values()
    used = [sub.model for agent in agents for sub in agent.subagents.values()]
    named = [name for name in workspace.toml.models if name not in (EMBEDDING, RERANKER)]
    choices = {
        name_of(each): each
        for each in (*(agent.model for agent in agents), *used, *named)
        if each is not None
    }
    found = await asyncio.gather(*(_examined(models, each, call) for each in choices.values()))
    return [finding for findings in found for finding in findings]


async def _examined(models: ModelRegistry, choice: ModelChoice, call: bool) -> list[Finding]:
    topic = f"model {name_of(choice)}"
    try:
        model = replace(models.bind(choice), fallbacks=())
        await model.load()
    except OutlastError as error:
        return [Finding(topic=topic, status="problem", detail=error.message)]
    status: Status = "ok"
    detail, is_priced = f"{model.route.label}, which was not called", True
    if call and model.route.binding.protocol == "chat":
        trial = await try_out(model)
        works = f"These work: {', '.join(trial.works)}." if trial.works else ""
        detail = " ".join(filter(None, [f"{model.route.label}.", works, trial.problem]))
        status, is_priced = (
            "problem" if trial.problem else "ok",
            bool(trial.problem) or "prices" in trial.works,
        )
    notes = await _advice(model, is_priced)
    return [
        Finding(topic=topic, status=status, detail=detail),
        *(Finding(topic=topic, status=level, detail=note) for level, note in notes),
    ]


async def _advice(model: BoundModel, is_priced: bool) -> list[tuple[Status, str]]:
    route, notes = model.route, list[tuple[Status, str]]()
    target = await route.model()
    if route.is_ollama and not route.binding.context_window:
        notes.append(
            (
                "problem",
                "Ollama cuts a long prompt without a word. Set the binding's context_window to "
                "the CONTEXT that `ollama ps` shows.",
            )
        )
    elif route.binding.protocol == "chat" and not await route.window():
        notes.append(
            (
                "optional",
                "Its context window is unknown, so a long conversation is compacted only once it "
                "is refused. Set the binding's context_window.",
            )
        )
    if not is_priced:
        notes.append(
            (
                "optional",
                "Its price is unknown, so Limits(cost=) cannot hold. Set the binding's price.",
            )
        )
    if ignored := getattr(target, "ignored", ()):
        notes.append(("problem", f"Its protocol has no option {', '.join(ignored)}. Remove that."))
    return notes
