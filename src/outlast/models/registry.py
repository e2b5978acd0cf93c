"""Resolves the value of `model=` to a model that can be called."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.db.database import Database
from outlast.flow import FlowControl, MaxConcurrent, Rate
from outlast.models.attachments import PdfText
from outlast.models.bound import BoundModel
from outlast.models.budgets import Budgets
from outlast.models.chat_completions import ChatCompletions
from outlast.models.config import LOCAL, ModelBinding, ModelConfig
from outlast.models.endpoint import Endpoint
from outlast.models.errors import ErrorReader
from outlast.models.interface import Model, ModelChoice, is_pydantic_ai, name_of
from outlast.models.pacing import Pacer
from outlast.models.pools import Pools
from outlast.models.prices import Listing
from outlast.models.route import Route

OPENAI_HOST = "api.openai.com"


class ModelRegistry:
    """A runtime's models. Its runs share their connections and their rate limit state."""

    def __init__(
        self,
        config: Callable[[], ModelConfig],
        clock: Clock,
        pdf_text: PdfText,
        database: Database | None,
    ) -> None:
        self.budgets: Budgets | None = None
        """Set inside a runtime."""
        self._database = database
        self.config = config
        self.is_dev = False
        self.substitute: Model | None = None
        """In a test, the model that replaces every named provider that has no `base_url`."""
        self._clock, self._pdf_text = clock, pdf_text
        self._pools = Pools()
        self._routes: dict[object, Route] = {}
        self._pacers: dict[object, Pacer] = {}

    def bind(self, choice: ModelChoice) -> BoundModel:
        if not isinstance(choice, str):
            return self._bound(self._of_object(choice))
        binding = self.config().binding(choice)
        others = [(name, functools.partial(self._named, name)) for name in binding.fallback]
        return self._bound(self._of_model(binding), others)

    def alone(self, binding: ModelBinding) -> BoundModel:
        """Bind a model without its fallbacks. Embeddings from another model would be useless."""
        return self._bound(self._of_model(binding))

    def route(self, binding: ModelBinding) -> Route:
        config = self.config()
        if self.substitute and binding.provider and not binding.base_url:
            return self._of_object(self.substitute)
        if binding.provider:
            url, key = binding.base_url, config.named_key(binding)
        else:
            url, key = config.compatible_server(binding)
        headers = config.headers(binding)
        identity = (binding.model_dump_json(), url, key, *headers.values())
        if identity not in self._routes:
            if not binding.provider and binding.protocol == "chat" and _host(url) == OPENAI_HOST:
                binding = binding.model_copy(update={"provider": "openai", "base_url": url})
            shared = digest(url or binding.provider, key, binding.model)[:32]
            at_once = binding.concurrency and MaxConcurrent(binding.concurrency, name=shared)
            flow = FlowControl(
                "model",
                binding.model,
                at_once or None,
                Rate(binding.rate, name=shared) if binding.rate else None,
            )
            self._routes[identity] = Route(
                limits=[
                    replace(each, label=each.label.replace(shared, binding.model))
                    for each in flow.limits(dict, None)
                ],
                binding=binding,
                label=f"{binding.model} at {_host(url) or binding.provider}",
                load=self._loader(config, binding, url, key),
                pacer=self._pacers.setdefault(shared, Pacer(shared, self._clock, self._database)),
                listing=Listing(binding.model, provider=_listed_as(binding.provider), url=url),
                port=urlsplit(url or "").port,
            )
        return self._routes[identity]

    def forget(self) -> None:
        """Drop the routes that a reload makes stale: it creates new models, and may change keys."""
        routes = self._routes.items()
        self._routes = {k: r for k, r in routes if isinstance(k, tuple) and not r.binding.provider}

    async def close(self) -> None:
        await self._pools.close()

    def _bound(
        self, route: Route, fallbacks: Sequence[tuple[str, Callable[[], Route]]] = ()
    ) -> BoundModel:
        return BoundModel(
            route=route,
            fallbacks=fallbacks,
            pdf_text=self._pdf_text,
            is_dev=self.is_dev,
            budgets=self.budgets,
        )

    def _named(self, name: str) -> Route:
        return self._of_model(self.config().binding(name))

    def _of_model(self, binding: ModelBinding) -> Route:
        if binding.model.startswith(LOCAL):
            problem = f"{binding.model} runs in this process, so only ambient.rag can use it."
            raise OutlastError("model_not_configured", problem)
        route = self.route(binding)
        if not route.binding.model:
            problem = "Set OUTLAST_MODEL to the id of one of your provider's models."
            raise OutlastError("model_not_configured", problem)
        return route

    def _loader(
        self, config: ModelConfig, binding: ModelBinding, url: str | None, key: str | None
    ) -> Callable[[], Model]:
        headers = config.headers(binding)
        http = self._pools.client(binding, headers)

        def native() -> Model:
            from outlast.models.native.providers import native_model

            return native_model(config, binding, key, http)

        def compatible() -> Model:
            errors = ErrorReader(url or "", [key, *config.secrets(binding)])
            endpoint = Endpoint(
                base_url=url or "", key=key, headers=headers, http=http, errors=errors
            )
            return ChatCompletions(binding, endpoint)

        return native if binding.provider else compatible

    def _of_object(self, model: ModelChoice) -> Route:
        binding = ModelBinding(model=name_of(model))

        def load() -> Model:  # This closure keeps `model` alive, so its id is not reused.
            if not is_pydantic_ai(model):
                return cast(Model, model)
            from outlast.models.native.providers import wrapped

            return wrapped(model, binding)

        if id(model) not in self._routes:
            provider = getattr(model, "system", None) if is_pydantic_ai(model) else None
            self._routes[id(model)] = Route(
                binding=binding,
                label=str(model) if type(model).__str__ is not object.__str__ else binding.model,
                load=load,
                pacer=Pacer(digest(binding.model)[:32], self._clock, self._database),
                listing=Listing(binding.model, provider=_listed_as(provider)) if provider else None,
            )
        return self._routes[id(model)]


def _host(url: str | None) -> str | None:
    return urlsplit(url or "").hostname


def _listed_as(provider: str | None) -> str | None:
    """The price list's name for a provider."""
    family = (provider or "").removeprefix("gateway/").partition("-")[0]
    return {"bedrock": "aws"}.get(family, family) or None
