"""How one binding reaches its model, and what this process knows about that model."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from outlast.core.errors import OutlastError
from outlast.core.events import Usage
from outlast.core.limits import Limit
from outlast.core.messages import Completion, Cost, Tokens
from outlast.durable.scope import current_step
from outlast.models import metering
from outlast.models.config import ModelBinding
from outlast.models.endpoint import Endpoint
from outlast.models.interface import Model, ModelRequest
from outlast.models.pacing import Pacer
from outlast.models.prices import Listing, dollars

OLLAMA_PORT = 11434


@dataclass(kw_only=True)
class Route:
    """One binding's model, loaded on first use, with its pacer and its prices."""

    binding: ModelBinding
    label: str
    """The model and its location, for use in messages."""
    load: Callable[[], Model]
    """Called once, in a thread, because it may import a provider's SDK."""
    pacer: Pacer
    listing: Listing | None = None
    port: int | None = None
    limits: list[Limit] = field(default_factory=list)
    largest: Cost | None = None
    """The most tokens and the most money that one call has taken in this process."""
    _model: Model | None = None
    _loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def model(self) -> Model:
        if self._model is None:
            async with self._loading:
                self._model = self._model or await asyncio.to_thread(self.load)
        return self._model

    async def endpoint(self) -> Endpoint:
        """Return the endpoint for OpenAI-only calls: embeddings, images and listing models."""
        if isinstance(found := getattr(await self.model(), "endpoint", None), Endpoint):
            return found
        problem = f"{self.label} is not OpenAI-compatible, and this call needs a binding that is."
        raise OutlastError("model_not_configured", problem)

    async def window(self) -> int | None:
        """How many tokens a request may have, if that is known."""
        known = self.binding.context_window or getattr(await self.model(), "context_window", None)
        return known or (await self.listing.window() if self.listing else None)

    @property
    def provider(self) -> str | None:
        """Its binding's, or else the host of its OpenAI-compatible server."""
        endpoint = getattr(self._model, "endpoint", None)
        host = urlsplit(endpoint.base_url).hostname if isinstance(endpoint, Endpoint) else None
        return self.binding.provider or ("ollama" if self.is_ollama else host)

    @property
    def is_ollama(self) -> bool:
        """Whether the server is Ollama, which silently truncates a prompt that is too long."""
        return self.binding.provider == "ollama" or self.port == OLLAMA_PORT

    async def require_room(self, request: ModelRequest) -> None:
        if (window := await self.window()) and request.tokens > window:
            problem = (
                f"The request has about {request.tokens:,} tokens, and {self.label} takes "
                f"{window:,}."
            )
            raise OutlastError("model_context_exceeded", problem)

    async def takes_pdf(self) -> bool:
        stated = self.binding.pdf
        return getattr(await self.model(), "takes_pdf", False) if stated is None else stated

    async def price_of(self, tokens: Tokens) -> float | None:
        """In dollars, by the binding or the price list. None if neither knows the model."""
        if self.binding.price:
            return dollars(tokens, self.binding.price)
        return await self.listing.dollars(tokens) if self.listing else None

    async def charge(
        self, cost: Cost, *, has_failed: bool = False, completion: Completion | None = None
    ) -> Cost:
        """Price a call, and add it to the current run or to the metered request."""
        is_reported = cost.usd is not None and not self.binding.price
        usd = cost.usd if is_reported else await self.price_of(cost.tokens)
        # OpenRouter prices only complete replies. Use 0 for a failure, to keep the total known.
        priced = Cost(tokens=cost.tokens, usd=(usd or 0) if has_failed else usd)
        if step := current_step():
            step.emit(
                Usage(
                    model=self.binding.model,
                    cost=priced,
                    step_id=step.step.step_id,
                    provider=self.provider,
                    completion=completion,
                )
            )
        for calls in metering.collecting.get():
            calls.append(Usage(model=self.binding.model, cost=priced))
        return priced
