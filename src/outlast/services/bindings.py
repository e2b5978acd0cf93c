"""From the name of a model's binding to its provider."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.services.environment import Environment
from outlast.services.providers import Provider
from outlast.services.workspace_file import ModelBinding, WorkspaceFile

OPENROUTER = "https://openrouter.ai/api/v1"
EMBEDDING = "embedding"
LOCAL = "local:"
"""How the id of an embedding model that runs in this process begins."""


@dataclass(frozen=True)
class Bound:
    provider: Provider
    model: str
    options: Mapping[str, Json] = field(default_factory=dict)
    """More members for each request, such as `temperature`."""
    window: int | None = None
    protocol: str = "chat"


class NoProvider(OutlastError):
    def __init__(self) -> None:
        super().__init__(
            "model_not_configured",
            "No model provider is configured. Set MODEL_PROVIDER_API_KEY (for OpenRouter) or "
            "MODEL_PROVIDER_BASE_URL (for any OpenAI-compatible server), and OUTLAST_MODEL.",
        )


def binding_for(environment: Environment, toml: WorkspaceFile, name: str) -> ModelBinding:
    """Its model is "" if a variable should have named one."""
    by_variable = {"default": environment.model, EMBEDDING: environment.embedding_model}
    if (binding := toml.models.get(name)) is None:
        return ModelBinding(model=by_variable.get(name, name) or "")
    usual = by_variable.get(name, environment.model) or ""
    return binding if binding.model else binding.model_copy(update={"model": usual})


class Providers:
    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._providers: dict[tuple[str, str | None], Provider] = {}

    def resolve(self, environment: Environment, toml: WorkspaceFile, name: str) -> Bound:
        return self.bound(environment, binding_for(environment, toml, name))

    def bound(self, environment: Environment, binding: ModelBinding) -> Bound:
        if binding.model.startswith(LOCAL):
            problem = f"{binding.model} runs in this process, so only ambient.rag can use it."
            raise OutlastError("model_not_configured", problem)
        provider = self.provider(environment, binding)
        if not binding.model:
            problem = "Set OUTLAST_MODEL to the id of one of your provider's models."
            raise OutlastError("model_not_configured", problem)
        return Bound(
            provider, binding.model, binding.options, binding.context_window, binding.protocol
        )

    def provider(self, environment: Environment, binding: ModelBinding) -> Provider:
        key = self._key(environment, binding)
        url = binding.base_url or environment.provider_url or (OPENROUTER if key else None)
        if url is None:
            raise NoProvider
        return self._providers.setdefault((url, key), Provider(url, key))

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    def _key(self, environment: Environment, binding: ModelBinding) -> str | None:
        if variable := binding.api_key_env:
            in_file = dotenv_values(self._workspace / ".env", encoding="utf-8-sig")
            if key := os.environ.get(variable) or in_file.get(variable):
                return key
            problem = f"outlast.toml names the variable {variable} for a key, and it is not set."
            raise OutlastError("model_not_configured", problem)
        # One provider's key is never sent to another.
        is_same = binding.base_url in (None, environment.provider_url or OPENROUTER)
        given = environment.provider_key
        return given.get_secret_value() if given and is_same else None
