"""A wait's card, and answering it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fastapi import Response

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.runs import Wait
from outlast.releases.operations import Misfit
from outlast.studio import forms
from outlast.studio.faults import about
from outlast.studio.formatting import MAX_SHOWN, gist
from outlast.studio.forms import Field
from outlast.studio.request_context import HEADER, RequestContext, Visiting
from outlast.studio.routing import section

routes = section()


@dataclass(frozen=True)
class Card:
    """A wait as a page shows it."""

    wait: Wait
    misfit: Misfit | None = None

    @classmethod
    async def of(cls, visit: RequestContext, wait: Wait) -> Self:
        return cls(wait, await visit.runtime.releases.misfit(wait))

    @property
    def is_whole(self) -> bool:
        """Whether the whole payload is shown."""
        return len(dumps(self.wait.payload)) <= MAX_SHOWN

    @property
    def is_editable(self) -> bool:
        wait = self.wait
        may_edit = wait.kind == "approval" and wait.editable is not False
        return may_edit and wait.payload is not None and self.is_whole

    @property
    def fields(self) -> list[Field]:
        """For editing an approval's payload, or for entering a hook's value."""
        wait = self.wait
        fields = forms.fields_of(wait.json_schema or forms.schema_like(wait.payload), wait.payload)
        if isinstance(wait.editable, list):
            fields = [field for field in fields if field.path[0] in wait.editable]
        return fields or [forms.whole(wait.json_schema, wait.payload)]


def decided(wait: Wait) -> str:
    """One sentence on how a wait has closed."""
    what = f"“{gist(wait.title)}”"
    if wait.status == "pending" or wait.outcome == "expired":
        return f"{what} has expired."
    return f"{what} was {wait.outcome}{f' by {wait.answered_by}' if wait.answered_by else ''}."


def decision(wait: Wait, yes: bool, reason: str | None, edited: Json = None) -> Json:
    if wait.kind == "confirmation":
        return {"confirmed": yes, "feedback": reason}
    return {"approved": yes, "payload": edited, "reason": reason}


@routes.get("/waits/{wait_id}")
async def show(visit: Visiting, wait_id: str) -> Response:
    """The page to which a notification links. People who are not staff may open it too."""
    wait = await visit.runtime.authenticator.own_wait(visit.credential, wait_id)
    is_open = wait.is_open(visit.when.now)
    if visit.request.headers.get(HEADER) == "form":  # Its form has gone from an open page.
        return visit.done("" if is_open else decided(wait))
    root = await visit.runtime.authenticator.root_of(wait)
    objection = visit.credential.objection_to_deciding(wait, root)
    shown = {
        "card": await Card.of(visit, wait),
        "is_open": is_open,
        "root": root,
        "objection": objection,
    }
    return visit.fragment("one_wait.html", **shown)


@routes.post("/waits/{wait_id}")
async def answer(visit: Visiting, wait_id: str) -> Response:
    waits = visit.runtime.waits
    visit.credential.require_may_answer(
        wait := await visit.runtime.authenticator.own_wait(visit.credential, wait_id)
    )
    given = _answer(Card(wait), await visit.form())
    try:
        with about(forms.WHOLE, "answer_invalid"):
            wait = await waits.answer(wait_id, given, by=visit.credential)
    except OutlastError as error:
        if error.code != "wait_closed":
            raise
        how = decided(await waits.get(wait_id))
        return visit.done(f"{how} Your answer came later, and was not used.", is_warning=True)
    if wait.status == "pending":
        return visit.done(f"You have approved, and somebody else must too: {gist(wait.title)}")
    return visit.done(f"You have {wait.outcome}: {gist(wait.title)}")


def _answer(card: Card, form: Mapping[str, str]) -> Json:
    wait, choice = card.wait, form.get("$choice")
    if wait.kind == "question":
        asked = wait.payload["questions"]
        return {"answers": {q["id"]: form.get(f"answer-{n}") for n, q in enumerate(asked)}}
    if wait.kind == "hook":
        return forms.value_of(card.fields, form)
    if choice not in ("yes", "no"):
        raise OutlastError("answer_invalid", "Choose one of the buttons.")
    edited = None
    is_edited = choice == "yes" and card.is_editable and forms.is_changed(card.fields, form)
    if is_edited and (edited := forms.value_of(card.fields, form)) is None:
        raise OutlastError("answer_invalid", "The payload cannot be changed to null.")
    return decision(wait, choice == "yes", form.get("$reason", "").strip() or None, edited)
