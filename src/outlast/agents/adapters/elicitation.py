"""An MCP server's request for input, as a held wait: the tool's step waits for it in memory."""

from outlast.core.codec import Json, loads
from outlast.core.errors import OutlastError
from outlast.core.runs import ELICITATION
from outlast.core.schemas import fitted
from outlast.durable.commands import OpenWait
from outlast.durable.questions import MAX_QUESTIONS, Question
from outlast.durable.scope import current_runner

_TRUTH = {"yes": True, "no": False}


async def elicit(params: Json) -> Json:
    """Ask a person for the input that the server wants, and return MCP's elicitation result.

    A form becomes questions. Any other request becomes a confirmation.
    """
    title, schema = params["message"], params.get("requested_schema") or {}
    fields = dict([*schema.get("properties", {}).items()][:MAX_QUESTIONS])
    if not fields:
        title = f"{title} {params.get('url') or ''}".strip()
        pause = OpenWait(kind="confirmation", name="elicit", title=title, topic=ELICITATION)
        pause.payload = {"url": params["url"]} if params.get("url") else None
        wait = await current_runner().hold(pause)
        if wait.status == "answered" and wait.answer["confirmed"]:
            return {"action": "accept", "content": None if params.get("url") else {}}
        return {"action": "decline"}
    questions = [_question(name, field).model_dump() for name, field in fields.items()]
    pause = OpenWait(kind="question", name="elicit", title=title, topic=ELICITATION)
    pause.payload = {"questions": questions, "schema": schema}
    while (wait := await current_runner().hold(pause)).status == "answered":
        answers = {id: text for id, text in wait.answer["answers"].items() if text is not None}
        if not answers:
            return {"action": "decline"}
        content = {id: _typed(text, fields[id]) for id, text in answers.items()}
        try:
            return {"action": "accept", "content": fitted("The answer", schema, content)}
        except OutlastError as error:
            pause.title = f"{title} ({error.message})"
    return {"action": "cancel"}


def _question(name: str, field: Json) -> Question:
    choices = field.get("enum") or [option.get("const") for option in field.get("oneOf", [])]
    return Question(
        id=name,
        question=field.get("description") or field.get("title") or name,
        options=list(_TRUTH if field.get("type") == "boolean" else map(str, choices)),
        skippable=True,  # Skipping every question declines the request.
    )


def _typed(text: str, field: Json) -> Json:
    match field.get("type"):
        case "boolean":
            return _TRUTH[text]
        case "array":
            return [item.strip() for item in text.split(",")]
        case "number" | "integer":
            try:
                return loads(text)
            except (ValueError, RecursionError):
                return text
    return text
