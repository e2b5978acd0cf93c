"""A catalogue of prompts: edit, preview, compare, publish and roll back."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel

from outlast.core.ids import require_not_blank
from outlast.core.templates import placeholders, render
from outlast.evals.results import Eval
from outlast.services.prompts import Prompt
from outlast.services.versions import VersionKey, last_retired, previous
from outlast.studio.diffs import Change, changes
from outlast.studio.faults import about
from outlast.studio.forms import version_in
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section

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
    text: str


@dataclass(frozen=True)
class Panel:
    """Everything that the prompt editor shows."""

    owner: str
    keys: list[str]
    key: str
    versions: list[Prompt]
    live: int
    """The number of the published version, or 0."""
    earlier: int | None
    """The version that a rollback would publish."""
    shown: Prompt | None
    against: Prompt | None
    diff: list[Change]
    preview: Preview
    backtests: dict[int, Eval] | None
    """The latest of each version. None unless the prompt is an agent's instruction."""


async def panel(visit: RequestContext, owner: str, choice: VersionForm) -> Panel:
    catalogue = visit.owner(owner).prompts
    stored = [prompt.key for prompt in (await catalogue.list()).unwrap()]
    asked = choice.prompt if choice.prompt in stored else choice.prompt.strip()
    if choice.prompt and not asked:
        require_not_blank("A prompt's key", choice.prompt, "request_invalid")
    keys = list(dict.fromkeys([*_declared(visit, owner), *stored, *filter(None, [asked])]))
    key = asked or next(iter(keys), "")
    versions = (await catalogue.history(key)).unwrap() if key in stored else []
    numbered = {prompt.version: prompt for prompt in versions}
    published = next((prompt for prompt in versions if prompt.published), None)
    shown = numbered.get(choice.version or 0) or published or next(iter(versions), None)
    read, address = visit.runtime.platform.store.read, VersionKey("prompts", owner, key)
    earlier, replaced = await read(previous, address), await read(last_retired, address)
    # Compare the published version with the one that it replaced, and any other with that.
    usual = numbered.get(replaced.version if replaced else 0) if shown is published else published
    against = numbered.get(choice.against or 0) or usual
    diff = (
        await asyncio.to_thread(list, changes(against.text, shown.text))
        if shown and against
        else []
    )
    preview = _preview(visit, owner, key, shown.text if shown else "", {})
    return Panel(
        owner,
        keys,
        key,
        versions,
        published.version if published else 0,
        earlier.version if earlier else None,
        shown,
        against,
        diff,
        preview,
        await _backtests(visit, owner, key),
    )


async def _backtests(visit: RequestContext, owner: str, key: str) -> dict[int, Eval] | None:
    is_instruction = key in _declared(visit, owner)
    return await visit.runtime.evals.backtests_of(owner, key) if is_instruction else None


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
        filled,
    )


def _address(visit: RequestContext, owner: str, prompt: Prompt) -> str:
    page = ("agents", owner) if owner else ("prompts",)
    return visit.url(*page, prompt=prompt.key, version=None if prompt.published else prompt.version)


@routes.get("/prompts")
async def of_workspace(visit: Visiting, choice: Annotated[VersionForm, Query()]) -> Response:
    return await visit.page("prompts.html", panel=await panel(visit, "", choice))


@routes.post("/prompts/preview")
async def preview(visit: Visiting, key: str, agent: str = "") -> Response:
    form = await visit.form()
    filled = _preview(visit, agent, key, form.get("text", ""), form)
    return visit.done(html=visit.render("preview.html", preview=filled))


@routes.post("/prompts/save")
async def save(visit: Visiting, key: str, agent: str = "") -> Response:
    form, catalogue = await visit.form(), visit.owner(agent).prompts
    text, publish = form.get("text", ""), form.get("intent") == "publish"
    if not text.strip():
        visit.confirm(f"The text is empty. {'Publish' if publish else 'Save'} it all the same?")
    with about("text", "prompt_invalid", "request_invalid"):
        saving = catalogue.save(
            key, text, publish=publish, force=True, by=visit.user, if_version=version_in(form)
        )
        return _told(visit, agent, (await saving).unwrap())


@routes.post("/prompts/publish")
async def publish(visit: Visiting, key: str, version: int, agent: str = "") -> Response:
    catalogue, base = visit.owner(agent).prompts, version_in(await visit.form())
    is_empty = not (await catalogue.get(key, version)).unwrap().text.strip()
    question = f"Publish version {version}{', which is empty' if is_empty else ''}?"
    if (backtests := await _backtests(visit, agent, key)) is not None:
        offer = "To try it on real conversations first, cancel and press Backtest."
        question += (
            f" Its backtest: {backtests[version].summary}" if version in backtests else f" {offer}"
        )
    visit.confirm(question)
    published = await catalogue.publish(key, version, force=True, if_version=base)
    return _told(visit, agent, published.unwrap())


@routes.post("/prompts/rollback")
async def rollback(visit: Visiting, key: str, agent: str = "") -> Response:
    catalogue, base = visit.owner(agent).prompts, version_in(await visit.form())
    return _told(visit, agent, (await catalogue.rollback(key, if_version=base)).unwrap())


def _told(visit: RequestContext, owner: str, prompt: Prompt) -> Response:
    how = "published, and counts from the next message" if prompt.published else "saved as a draft"
    return visit.done(f"Version {prompt.version} is {how}.", to=_address(visit, owner, prompt))
