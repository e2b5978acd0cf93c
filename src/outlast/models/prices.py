"""What a call costs, and what the public price list knows of a model."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from outlast.core.codec import Json
from outlast.core.messages import Cost, Tokens
from outlast.models.config import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceCalculation

CACHE_WRITE = 1.25
"""The default price of writing to the cache, as a multiple of the input price."""


def cost_in(usage: Mapping[str, Json]) -> Cost:
    """Read the cost from the `usage` of an OpenAI-compatible reply."""
    details = usage.get("prompt_tokens_details") or {}
    prompt = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
    written = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    tokens = Tokens(
        input=prompt,
        # Gemini counts its thinking only in the total.
        output=max(written, (usage.get("total_tokens") or 0) - prompt if prompt else 0),
        cached=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        cache_write=details.get("cache_write_tokens")
        or usage.get("cache_creation_input_tokens")
        or 0,
        reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    )
    stated = usage.get("cost")
    return Cost(tokens=tokens, usd=stated if isinstance(stated, int | float) else None)


def dollars(tokens: Tokens, price: Price) -> float:
    cached = price.input if price.cached is None else price.cached
    written = price.input * CACHE_WRITE if price.cache_write is None else price.cache_write
    plain = max(tokens.input - tokens.cached - tokens.cache_write, 0)
    for_input = plain * price.input + tokens.cached * cached + tokens.cache_write * written
    return (for_input + tokens.output * price.output) / 1e6


class Listing:
    """One model's entry in the price list. The provider is found by its name or its address."""

    def __init__(self, model: str, *, provider: str | None = None, url: str | None = None) -> None:
        self._model, self._provider, self._url = model, provider, url
        self._entry: ModelInfo | None = None
        self._is_loaded = False

    async def window(self) -> int | None:
        entry = await self._load()
        return entry.context_window if entry else None

    async def dollars(self, tokens: Tokens) -> float | None:
        is_counted = tokens.input or tokens.output
        price = self._calculate(tokens) if is_counted and await self._load() else None
        return float(price.total_price) if price else None

    async def _load(self) -> "ModelInfo | None":
        if not self._is_loaded:  # The list is slow to load, and quick from then on.
            price = await asyncio.to_thread(self._calculate, Tokens(input=1))
            self._entry, self._is_loaded = price.model if price else None, True
        return self._entry

    def _calculate(self, tokens: Tokens) -> "PriceCalculation | None":
        from genai_prices import Usage, calc_price

        try:
            used = Usage(
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cached,
                cache_write_tokens=tokens.cache_write,
            )
            if self._provider:
                return calc_price(used, self._model, provider_id=self._provider)
            return calc_price(used, self._model, provider_api_url=self._url)
        except (LookupError, ValueError):
            return None
