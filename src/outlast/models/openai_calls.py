"""Calls that go through OpenAI's own client: embeddings, and what all such calls share."""

from typing import TYPE_CHECKING, Any

from outlast.core.messages import Tokens
from outlast.core.secrets import masked
from outlast.models.bound import BoundModel
from outlast.models.endpoint import Endpoint
from outlast.models.prices import cost_in
from outlast.models.route import Route
from outlast.models.tokens import tokens_in

if TYPE_CHECKING:
    from openai.types import CreateEmbeddingResponse


async def create_embeddings(
    model: BoundModel, input: str | list[str], options: dict[str, Any]
) -> "CreateEmbeddingResponse":
    async def attempt(route: Route) -> "CreateEmbeddingResponse":
        binding, endpoint = route.binding, await route.endpoint()
        defaults = {name: value for name, value in binding.options.items() if name not in options}
        # Not every provider knows base64.
        request = {"encoding_format": "float", "extra_body": defaults, **options, "input": input}
        client = await endpoint.client()
        with endpoint.failures():
            reply = await client.embeddings.create(model=binding.model, **masked_request(request))
        await charge_for(route, endpoint, reply, "data")
        return reply

    return await model.call(attempt, lambda: Tokens(input=tokens_in(repr(input)), output=1))


def masked_request(request: dict[str, Any]) -> dict[str, Any]:
    """Mask secrets, except in the headers and the query, which only the provider sees."""
    return {
        k: v if k in ("extra_headers", "extra_query") else masked(v) for k, v in request.items()
    }


async def charge_for(route: Route, endpoint: Endpoint, reply: Any, member: str) -> None:
    """Charge the run, and refuse a reply that has status 200 and no content."""
    usage, is_empty = getattr(reply, "usage", None), not getattr(reply, member, None)
    if usage or not is_empty:
        await route.charge(cost_in(usage.model_dump(warnings=False) if usage else {}))
    if is_empty:
        raise endpoint.errors.failure(None, getattr(reply, "error", f"its reply has no {member}"))
