"""The inbox: listing and answering the waits that need a person, and the history of answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fastapi import Response

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import FOR_PEOPLE, Wait
from outlast.studio import forms
from outlast.studio.formatting import MAX_SHOWN
from outlast.studio.forms import Field
from outlast.studio.request_context import RequestContext, Visiting, section

SHOWN = 25

routes = section()


@dataclass(frozen=True)
class Card:
    """A wait as the inbox shows it."""

    wait: Wait
    fields: list[Field]
    """The form fields for editing a tool's arguments, or for entering a hook's value."""
    is_whole: bool
    """Whether the whole payload is shown."""
    verdict: str


def cards(waits: Sequence[Wait]) -> list[Card]:
    return [
        Card(wait, _fields(wait), len(dumps(wait.payload)) <= MAX_SHOWN, verdict(wait))
        for wait in waits
    ]


def verdict(wait: Wait) -> str:
    is_edited = wait.verdict == "approved" and wait.answer["payload"] not in (None, wait.payload)
    return "edited and approved" if is_edited else wait.verdict


def _fields(wait: Wait) -> list[Field]:
    if wait.kind not in ("approval", "hook"):
        return []
    schema = wait.json_schema or forms.schema_like(wait.payload)
    fields = forms.fields_of(schema, wait.payload)
    if isinstance(wait.editable, list):
        return [field for field in fields if field.path[0] in wait.editable]
    return fields


@routes.get("/inbox")
async def inbox(visit: Visiting, cursor: str | None = None) -> Response:
    return await _listed(visit, "inbox.html", "pending", cursor)


@routes.get("/inbox/history")
async def history(visit: Visiting, cursor: str | None = None) -> Response:
    return await _listed(visit, "history.html", "closed", cursor)


async def _listed(
    visit: RequestContext, template: str, status: Literal["pending", "closed"], cursor: str | None
) -> Response:
    page = await visit.runtime.waits.list(
        status=status, kinds=FOR_PEOPLE, cursor=cursor, limit=SHOWN
    )
    is_first = status == "pending" and cursor is None
    unknown = await visit.runtime.runs.unknown_outcomes(limit=SHOWN) if is_first else Page(data=[])
    return await visit.page(template, page=page, cards=cards(page.data), unknown=unknown)


@routes.post("/inbox/{wait_id}")
async def answer(visit: Visiting, wait_id: str) -> Response:
    waits = visit.runtime.waits
    wait = await waits.get(wait_id)
    try:
        wait = await waits.answer(wait_id, _answer(wait, await visit.form()), by=visit.user)
    except OutlastError as error:
        if error.code != "wait_closed":
            raise
        wait = await waits.get(wait_id)
        how = f"{wait.answered_by or 'Somebody'} has already {verdict(wait)} this"
        how = how if wait.status == "answered" else "This has expired or was cancelled"
        return visit.done(f"{how}, so your answer was not used.", is_warning=True)
    return visit.done(f"You have {verdict(wait)}: {wait.title}")


def _answer(wait: Wait, form: Mapping[str, str]) -> Json:
    choice, reason = form.get("$choice"), form.get("$reason", "").strip() or None
    if wait.kind == "question":
        asked = wait.payload["questions"]
        return {"answers": {q["id"]: form.get(f"answer-{n}") for n, q in enumerate(asked)}}
    if wait.kind == "hook":
        return forms.value_of(_fields(wait), form)
    if choice not in ("yes", "no", "edit"):
        raise OutlastError("answer_invalid", "Choose one of the buttons.")
    if wait.kind == "confirmation":
        return {"confirmed": choice == "yes", "feedback": reason}
    edited = forms.value_of(_fields(wait), form) if choice == "edit" else None
    if choice == "edit" and edited is None:
        raise OutlastError("answer_invalid", "The payload cannot be changed to null.")
    return {"approved": choice != "no", "payload": edited, "reason": reason}
