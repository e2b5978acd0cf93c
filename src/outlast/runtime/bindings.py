"""From the name in `Agent(model=...)` to a model."""

import os
from pathlib import Path

from dotenv import dotenv_values

from outlast.agents.manual import ManualModel
from outlast.agents.models import Model
from outlast.agents.provider import Provider, ProviderModel
from outlast.core.errors import OutlastError
from outlast.runtime.project import ModelBinding, Project
from outlast.runtime.settings import Settings

OPENROUTER = "https://openrouter.ai/api/v1"


class Bindings:
    def __init__(self, workspace: Path, *, stand_in: bool) -> None:
        self._workspace = workspace
        self._stand_in = stand_in
        self._providers: dict[tuple[str, str | None], Provider] = {}

    def resolve(self, settings: Settings, project: Project, name: str) -> Model:
        binding = project.models.get(name)
        if binding is None:
            binding = ModelBinding(model=(settings.model or "") if name == "default" else name)
        key = self._key(settings, binding)
        url = binding.base_url or settings.provider_url or (OPENROUTER if key else None)
        if url is None:
            if self._stand_in:
                return ManualModel()
            raise OutlastError(
                "model_not_configured",
                "No model provider is configured. Set MODEL_PROVIDER_API_KEY (for OpenRouter) or "
                "MODEL_PROVIDER_BASE_URL (for any OpenAI-compatible server), and OUTLAST_MODEL.",
            )
        if not binding.model:
            problem = "Set OUTLAST_MODEL to the id of one of your provider's models."
            raise OutlastError("model_not_configured", problem)
        provider = self._providers.setdefault((url, key), Provider(url, key))
        return ProviderModel(provider, binding.model, binding.options)

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    def _key(self, settings: Settings, binding: ModelBinding) -> str | None:
        if variable := binding.api_key_env:
            in_file = dotenv_values(self._workspace / ".env", encoding="utf-8-sig")
            if key := os.environ.get(variable) or in_file.get(variable):
                return key
            problem = f"outlast.toml names the variable {variable} for a key, and it is not set."
            raise OutlastError("model_not_configured", problem)
        # One provider's key is never sent to another.
        same_provider = binding.base_url in (None, settings.provider_url or OPENROUTER)
        return (
            settings.provider_key.get_secret_value()
            if settings.provider_key and same_provider
            else None
        )
