"""A catalogue of prompts: edit, preview, compare, publish and roll back."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel

from outlast.core.templates import placeholders, render
from outlast.services.prompts import Prompt
from outlast.studio.diffs import Change, changes
from outlast.studio.request_context import RequestContext, Visiting, section

MAX_VARIABLES = 100

routes = section()


class VersionForm(BaseModel):
    """The query parameters that select a prompt, its version and a version to compare with."""

    prompt: str = ""
    version: int | None = None
    against: int | None = None


@dataclass(frozen=True)
class Preview:
    """A prompt's text with its placeholders filled in."""

    values: dict[str, str]
    undeclared: list[str]
    """Placeholders for which the agent has no value. They stop the text from being published."""
    is_empty: bool
    text: str


@dataclass(frozen=True)
class Panel:
    """Everything that the prompt editor shows."""

    owner: str
    keys: list[str]
    key: str
    versions: list[Prompt]
    shown: Prompt | None
    against: Prompt | None
    diff: list[Change]
    preview: Preview


async def panel(visit: RequestContext, owner: str, choice: VersionForm) -> Panel:
    catalogue = visit.owner(owner).prompts
    stored = [prompt.key for prompt in (await catalogue.list()).unwrap()]
    keys = list(dict.fromkeys([*_declared(visit, owner), *stored, *filter(None, [choice.prompt])]))
    key = choice.prompt or next(iter(keys), "")
    versions = (await catalogue.history(key)).unwrap() if key in stored else []
    numbered = {prompt.version: prompt for prompt in versions}
    published = next((prompt for prompt in versions if prompt.published), None)
    shown = numbered.get(choice.version or 0) or published or next(iter(versions), None)
    # Compare a draft with the published version, and the published version with the previous one.
    usual = numbered.get(shown.version - 1) if shown and shown.published else published
    against = numbered.get(choice.against or 0) or usual
    diff = (
        await asyncio.to_thread(list, changes(against.text, shown.text))
        if shown and against
        else []
    )
    preview = _preview(visit, owner, key, shown.text if shown else "", {})
    return Panel(owner, keys, key, versions, shown, against, diff, preview)


def _declared(visit: RequestContext, owner: str) -> dict[str, Mapping[str, object]]:
    """Return the declared variables of each prompt that is an agent's instruction."""
    roles = visit.runtime.workspace.agents[visit.require_agent(owner)].roles if owner else []
    return {role.prompt_key: role.prompt_variables for role in roles}


def _preview(
    visit: RequestContext, owner: str, key: str, text: str, typed: Mapping[str, str]
) -> Preview:
    declared, names = _declared(visit, owner).get(key), placeholders(text)
    values = {
        n: typed.get(f"${n}", str((declared or {}).get(n, ""))) for n in names[:MAX_VARIABLES]
    }
    filled = render(
        text, {name: values.get(name, "")[:1_000] or f"{{{{{name}}}}}" for name in names}
    )
    return Preview(
        values,
        [] if declared is None else placeholders(text, except_for=declared),
        not text.strip(),
        filled,
    )


def _address(visit: RequestContext, owner: str, prompt: Prompt) -> str:
    page = ("agents", owner) if owner else ("prompts",)
    return visit.url(*page, prompt=prompt.key, version=prompt.version)


@routes.get("/prompts")
async def of_workspace(visit: Visiting, choice: Annotated[VersionForm, Query()]) -> Response:
    return await visit.page("prompts.html", panel=await panel(visit, "", choice))


@routes.post("/prompts/preview")
async def preview(visit: Visiting, key: str, agent: str = "") -> Response:
    form = await visit.form()
    return visit.fragment(
        "preview.html", preview=_preview(visit, agent, key, form.get("text", ""), form)
    )


@routes.post("/prompts/save")
async def save(visit: Visiting, key: str, agent: str = "") -> Response:
    form, catalogue = await visit.form(), visit.owner(agent).prompts
    publish = form.get("intent") == "publish"
    saved = (
        await catalogue.save(
            key, form.get("text", ""), publish=publish, force="force" in form, by=visit.user
        )
    ).unwrap()
    return _told(visit, agent, saved)


@routes.post("/prompts/publish")
async def publish(visit: Visiting, key: str, version: int, agent: str = "") -> Response:
    return _told(visit, agent, (await visit.owner(agent).prompts.publish(key, version)).unwrap())


@routes.post("/prompts/rollback")
async def rollback(visit: Visiting, key: str, agent: str = "") -> Response:
    return _told(visit, agent, (await visit.owner(agent).prompts.rollback(key)).unwrap())


def _told(visit: RequestContext, owner: str, prompt: Prompt) -> Response:
    how = "published, and counts from the next message" if prompt.published else "saved as a draft"
    return visit.done(f"Version {prompt.version} is {how}.", to=_address(visit, owner, prompt))
