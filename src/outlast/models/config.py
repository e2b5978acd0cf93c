"""Bindings: which model a name stands for, and how that model is reached."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    StrictBool,
    StrictInt,
)

from outlast.core.codec import Json, Record
from outlast.core.durations import seconds
from outlast.core.errors import OutlastError, UsageError
from outlast.core.urls import HttpUrl
from outlast.flow import MAX_CAPACITY, Rate

OPENROUTER = "https://openrouter.ai/api/v1"
EMBEDDING, RERANKER, VISION = "embedding", "reranker", "vision"
"""The bindings that documents are embedded with, searches reordered with, and scans read with."""
LOCAL = "local:"
"""The prefix of the id of a model that runs in this process."""
SILENCE = 300.0
"""Seconds for which a provider may send nothing, unless the binding says otherwise."""

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_VALUE = re.compile(r"[ -~]*")

Seconds = Annotated[float, BeforeValidator(lambda given: seconds(str(given)))]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]


def _checked_rate(text: str) -> str:
    try:
        return Rate(text).rate
    except UsageError as error:
        raise ValueError(error.message) from None


class Price(Record):
    """In dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat = 0
    cached: NonNegativeFloat | None = None
    """For input that is read from the provider's cache. By default the same as `input`."""
    cache_write: NonNegativeFloat | None = None
    """For input that is written to that cache. By default, 1.25 times `input`."""


class ModelBinding(Record):
    """A table `[models.NAME]` of `outlast.toml`."""

    model_config = ConfigDict(extra="forbid")

    model: str = ""
    """The model's id. By default OUTLAST_MODEL, or OUTLAST_EMBEDDING_MODEL for `embedding`."""
    provider: Annotated[str, BeforeValidator(lambda name: str(name).strip().lower())] | None = None
    """The provider whose own protocol is used. If None, the server must be OpenAI-compatible."""
    base_url: HttpUrl | None = None
    api_key_env: str | None = None
    """The variable that holds the key. The key itself is never written in `outlast.toml`."""
    headers: dict[HeaderName, str] = {}
    """`${NAME}` in a value stands for a variable."""
    protocol: Literal["chat", "systemone"] = "chat"
    context_window: PositiveInt | None = None
    options: dict[str, Json] = {}
    fallback: list[str] = []
    """The bindings to try, in order, if this model is unavailable."""
    patience: Seconds = 600
    """For how many seconds a step keeps retrying an outage or a rate limit."""
    timeout: Annotated[Seconds, Field(gt=0)] | None = None
    rate: Annotated[str, AfterValidator(_checked_rate)] | None = None
    concurrency: Annotated[StrictInt, Field(ge=1, le=MAX_CAPACITY)] | None = None
    """These two hold for all the calls to this model with this key, across workers."""
    price: Price | None = None
    pdf: StrictBool | None = None
    """Whether the model takes PDFs, where that is not known already."""

    @property
    def silence(self) -> float:
        """The seconds for which the provider may send nothing before a call has failed."""
        return self.timeout or min(SILENCE, self.patience or SILENCE)


class NoProvider(OutlastError):
    def __init__(self) -> None:
        super().__init__(
            "model_not_configured",
            "No model provider is configured. Set OUTLAST_MODEL, and with it OUTLAST_PROVIDER "
            "(openai, anthropic or google), MODEL_PROVIDER_API_KEY (for OpenRouter) or "
            "MODEL_PROVIDER_BASE_URL (for any OpenAI-compatible server).",
        )


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """All that a workspace says about its models, in `outlast.toml` and in variables."""

    bindings: Mapping[str, ModelBinding]
    model: str | None
    embedding_model: str | None
    provider: str | None
    provider_url: str | None
    provider_key: str | None = field(repr=False)
    variable: Callable[[str], str | None]

    def binding(self, name: str) -> ModelBinding:
        """Return the binding for a name. Its model is "" if the needed variable is not set."""
        by_variable = {"default": self.model or "", EMBEDDING: self.embedding_model or ""}
        binding = self.bindings.get(name) or ModelBinding(model="" if name in by_variable else name)
        model = binding.model or by_variable.get(name, self.model or "")
        provider = binding.provider or self._usual_provider(name, binding, model)
        return binding.model_copy(update={"model": model, "provider": provider})

    def _usual_provider(self, name: str, binding: ModelBinding, model: str) -> str | None:
        """Apply OUTLAST_PROVIDER to OUTLAST_MODEL, and to any model that has no other server."""
        if binding.base_url or binding.protocol != "chat" or model.startswith(LOCAL):
            return None
        is_usual_model = not binding.model and name != EMBEDDING
        has_other = self.provider_url or self.provider_key
        return self.provider if is_usual_model or not has_other else None

    def named_key(self, binding: ModelBinding) -> str | None:
        return self._required(binding.api_key_env, "a key") if binding.api_key_env else None

    def compatible_server(self, binding: ModelBinding) -> tuple[str, str | None]:
        """The address and the key for a binding that names no provider."""
        # One provider's key is never sent to another.
        is_usual = binding.base_url in (None, self.provider_url or OPENROUTER)
        key = self.named_key(binding) or (self.provider_key if is_usual else None)
        if url := binding.base_url or self.provider_url or (OPENROUTER if key else None):
            return url, key and checked_header("The provider's key", key)
        raise NoProvider

    def headers(self, binding: ModelBinding) -> dict[str, str]:
        def expanded(name: str, value: str) -> str:
            text = _VARIABLE.sub(lambda found: self._required(found[1], "a header"), value)
            return checked_header(f"The header {name}", text)

        return {name: expanded(name, value) for name, value in binding.headers.items()}

    def secrets(self, binding: ModelBinding) -> list[str]:
        """The values of the variables in a binding's headers."""
        names = _VARIABLE.findall(" ".join(binding.headers.values()))
        return [self._required(name, "a header") for name in names]

    def _required(self, variable: str, what: str) -> str:
        if value := self.variable(variable):
            return value
        problem = f"outlast.toml names the variable {variable} for {what}, and it is not set."
        raise OutlastError("model_not_configured", problem)


def checked_header(what: str, value: str) -> str:
    """Check a header's value here, because the HTTP client's own error would reveal the value."""
    if not _HEADER_VALUE.fullmatch(value.strip()):
        problem = f"{what} has a line break, or a character that is not ASCII. Paste it again."
        raise OutlastError("model_not_configured", problem)
    return value.strip()
