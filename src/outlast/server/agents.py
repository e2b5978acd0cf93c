"""The operator API: sending an agent a message."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from pydantic import StrictBool

from outlast.chat.admission import ChatRequest
from outlast.core.files import File, sent_files
from outlast.core.messages import MessageInput
from outlast.protocols.chat import require_agent
from outlast.protocols.http import parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, Strict, takes
from outlast.server.runs import Accepted, accepted


class NewFile(Strict):
    name: str
    data: str
    """The file's content, in base64."""


class NewMessage(Strict):
    session: str | None = None
    message: str | MessageInput = ""
    files: list[NewFile] = []
    steer: StrictBool = False
    """Give the message to the session's current run, before its next model call."""


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["agents"])

    @routes.post(
        "/agents/{name}/runs",
        status_code=202,
        response_model=Accepted,
        openapi_extra=takes(NewMessage),
    )
    async def send_message(
        name: str,
        request: Request,
        credential: Calling,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> Response:
        """Send `{"message": TEXT}` to an agent, and get the run's id without waiting."""
        agent, new = require_agent(runtime, request, name), await parsed_body(request, NewMessage)
        said = MessageInput(text=new.message) if isinstance(new.message, str) else new.message
        files = sent_files([File.from_base64(file.name, file.data) for file in new.files])
        asked = ChatRequest(
            agent=agent,
            messages=[said.message.model_copy(update={"files": files})],
            credential=credential,
            steer=new.steer,
            session=None if new.session is None else credential.session_id(new.session),
            idempotency_key=idempotency_key,
        )
        return accepted((await runtime.chat.send(asked)).run)

    return routes
