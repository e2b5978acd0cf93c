"""`/v1/systemone`: typed questions about a state, as the `typesafe-sdk` client asks them."""

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict

from outlast.agents.evaluation import evaluate
from outlast.core.codec import Record
from outlast.core.evaluation import Content, Questions
from outlast.models.metering import metered
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime


class Asked(Record):
    """A request: a state, and the questions to answer about it."""

    model_config = ConfigDict(extra="forbid")

    model: str = ""
    state: Content
    questions: Questions


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["evaluation"])

    def bindings() -> list[str]:
        """List the bindings. The first one is used when a request names an unknown binding.

        A caller can never choose a provider's model directly.
        """
        named = sorted(runtime.workspace.toml.models.keys() - {"embedding"} | {"default"})
        return sorted(named, key=lambda name: (name != "judge", name != "default"))

    @routes.post("/systemone")
    async def system_one(request: Request) -> Response:
        asked, known = await parsed_body(request, Asked), bindings()
        await runtime.platform.enter("ai.provider")
        model = runtime.model(asked.model if asked.model in known else known[0])
        async with metered(runtime.platform.store, runtime.platform.clock, "systemone", None):
            done = await evaluate(model, asked.state, asked.questions)
        usage = {"input_tokens": done.cost.tokens.input, "output_tokens": done.cost.tokens.output}
        return JsonResponse({**dict(done), "usage": usage})

    @routes.get("/models")
    async def list_judges() -> Response:
        about = {"description": "A binding of this workspace.", "release_date": ""}
        return JsonResponse({"models": [{"name": name, **about} for name in bindings()]})

    return routes
