"""Builds the Pydantic AI model for a binding, and gives it only that provider's key."""

import functools
import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from httpx2 import AsyncClient
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from outlast.core.errors import OutlastError
from outlast.core.extras import missing_extra
from outlast.models.config import ModelBinding, ModelConfig, checked_header
from outlast.models.endpoint import NO_KEY
from outlast.models.errors import ErrorReader
from outlast.models.native.model import NativeModel

_EXTRAS = {"anthropic": "anthropic", "google": "google-genai", "bedrock": "boto3"}
_HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
    "openrouter": "openrouter.ai",
}
_KEYS = {
    "azure": "AZURE_OPENAI_API_KEY",
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "gateway": "PYDANTIC_AI_GATEWAY_API_KEY",
}
"""The key variables of providers whose classes do not declare them."""
_VARIABLES = {
    "azure_endpoint": ["AZURE_OPENAI_ENDPOINT"],
    "api_version": ["OPENAI_API_VERSION"],
    "region_name": ["AWS_REGION", "AWS_DEFAULT_REGION"],
    "profile_name": ["AWS_PROFILE"],
    "aws_access_key_id": ["AWS_ACCESS_KEY_ID"],
    "aws_secret_access_key": ["AWS_SECRET_ACCESS_KEY"],
    "aws_session_token": ["AWS_SESSION_TOKEN"],
    "project": ["GOOGLE_CLOUD_PROJECT"],
    "location": ["GOOGLE_CLOUD_LOCATION"],
}
"""The variables that provider classes read. They are passed explicitly, so that `.env` works."""
_URL_PARAMETERS = ("base_url", "azure_endpoint", "api_base")
_KEY_PARAMETERS = ("api_key", "token")


def native_model(
    config: ModelConfig, binding: ModelBinding, key: str | None, http: AsyncClient
) -> NativeModel:
    """Build the model for a binding. `key` is the binding's own key, if it has one."""
    name = binding.provider or ""
    family, make = name.replace("/", "-").partition("-")[0], _factory(name)
    parameters = inspect.signature(make).parameters
    if binding.base_url and urlsplit(binding.base_url).hostname != _HOSTS.get(family):
        key = key or NO_KEY
        if not parameters.keys() & _KEY_PARAMETERS or not parameters.keys() & _URL_PARAMETERS:
            raise OutlastError("binding_invalid", f"The provider {name!r} takes no base_url.")
    key = key or _usual_key(config, name, family, make)
    given: dict[str, Any] = {
        **{each: _first(config, names) for each, names in _VARIABLES.items()},
        **dict.fromkeys(_KEY_PARAMETERS, key and checked_header("The provider's key", key)),
        "http_client": http,
        "aws_read_timeout": binding.silence,
    }
    if url := binding.base_url or config.variable(f"{family.upper()}_BASE_URL"):
        given |= dict.fromkeys(_URL_PARAMETERS, url)
    if binding.base_url and key:  # Amazon's SDK wants a region even where it has no use for one.
        given["region_name"] = given["region_name"] or "us-east-1"
    if name == "google-cloud" and key:  # It takes a key or a project, and not both.
        del given["project"], given["location"]
    try:
        provider = make(**{each: v for each, v in given.items() if each in parameters and v})
        model = infer_model(f"{name}:{binding.model}", lambda _: provider)
    except UserError as error:
        raise OutlastError(
            "model_not_configured", f"The provider {name!r} is not set up. {error}"
        ) from None
    if name == "bedrock":  # Its SDK has no setting for a single request's retries.
        service = "bedrock-runtime"
        provider.client.meta.events.unregister(
            f"needs-retry.{service}", unique_id=f"retry-config-{service}"
        )
    errors = ErrorReader(provider.base_url, [key, *config.secrets(binding)])
    return NativeModel(model, binding, config.headers(binding), errors, http)


def _factory(name: str) -> Callable[..., Provider[Any]]:
    try:
        if name.startswith("gateway/"):
            from pydantic_ai.providers.gateway import gateway_provider

            return functools.partial(gateway_provider, name.removeprefix("gateway/"))
        return infer_provider_class(name)
    except ValueError:
        raise OutlastError(
            "binding_invalid",
            f"There is no provider {name!r:.100}. Use openai, anthropic, google (for Gemini), "
            "bedrock, or another of Pydantic AI's names. For an OpenAI-compatible server, give "
            "only base_url.",
        ) from None
    except ImportError as error:
        if (extra := name.partition("-")[0]) in _EXTRAS:
            raise missing_extra(extra, _EXTRAS[extra], f"The provider {name!r}") from None
        raise OutlastError("extra_missing", str(error)) from None


def _usual_key(config: ModelConfig, name: str, family: str, make: object) -> str | None:
    required = getattr(make, "credential_env_vars", ())
    key = _first(
        config, [*required] or [_KEYS.get(family, f"{name.upper().replace('-', '_')}_API_KEY")]
    )
    if required and not key:
        problem = (
            f"The provider {name!r} has no key. Set {required[0]}, in the environment or .env."
        )
        raise OutlastError("model_not_configured", problem)
    return key


def _first(config: ModelConfig, variables: list[str]) -> str | None:
    return next(filter(None, map(config.variable, variables)), None)


def wrapped(model: Any, binding: ModelBinding) -> NativeModel:
    """Adapt a Pydantic AI model that the author has created, with its own client and settings."""
    key = getattr(getattr(model, "client", None), "api_key", None)
    errors = ErrorReader(
        model.base_url or model.model_name, [key if isinstance(key, str) else None]
    )
    return NativeModel(model, binding, {}, errors)
