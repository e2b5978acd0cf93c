"""A second opinion on a search's best hits, from a model that reads each beside the query."""

import asyncio
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from outlast.core.documents import Hit
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.core.secrets import masked
from outlast.models.config import LOCAL, RERANKER, ModelBinding
from outlast.models.prices import cost_in
from outlast.models.route import Route
from outlast.rag.embedding import model_cache, one_local_call
from outlast.services.platform import Platform

if TYPE_CHECKING:
    from fastembed.rerank.cross_encoder import TextCrossEncoder

CANDIDATES = 30
DAMPING = 60
"""The k of reciprocal rank fusion."""


def configured(platform: Platform) -> ModelBinding | None:
    return platform.models.config().binding(RERANKER) if RERANKER in platform.toml.models else None


async def reordered(
    platform: Platform, binding: ModelBinding, query: str, hits: Sequence[Hit]
) -> list[Hit]:
    """The model's ranking of the first hits counts as much as keywords and vectors together."""
    texts = masked(["\n".join(filter(None, (h.heading, h.content))) for h in hits[:CANDIDATES]])
    if binding.model.startswith(LOCAL):
        name = binding.model.removeprefix(LOCAL)
        scores = await asyncio.to_thread(_score_here, name, platform.root, masked(query), texts)
    else:
        call = functools.partial(_score_there, masked(query), texts)
        scores = await platform.models.alone(binding).call(call)
    order = [*sorted(range(len(texts)), key=lambda n: -scores[n]), *range(len(texts), len(hits))]
    rescored = (
        hits[n].model_copy(update={"score": (hits[n].score + (DAMPING + 1) / (DAMPING + rank)) / 2})
        for rank, n in enumerate(order, 1)
    )
    return sorted(rescored, key=lambda hit: -hit.score)


async def _score_there(query: str, texts: list[str], route: Route) -> list[float]:
    """Cohere's form of the request, which Jina, vLLM and llama.cpp take too."""
    binding, endpoint = route.binding, await route.endpoint()
    asked = {**binding.options, "model": binding.model, "query": query, "documents": texts}
    reply = await endpoint.call("POST", "/rerank", asked)
    try:
        scores = {each["index"]: float(each["relevance_score"]) for each in reply["results"]}
        ordered = [scores[n] for n in range(len(texts))]
    except (KeyError, TypeError, ValueError):
        problem = "The model provider failed: its reply is not one score for each text"
        raise OutlastError("model_unavailable", problem) from None
    await route.charge(cost_in(reply.get("usage") or {}))
    return ordered


def _score_here(name: str, root: Path, query: str, texts: list[str]) -> list[float]:
    with one_local_call:
        return [*_loaded(name, root).rerank(query, texts, batch_size=8)]


@functools.cache
def _loaded(name: str, root: Path) -> "TextCrossEncoder":
    with needing("rag", "A local reranker"):
        import onnxruntime
        from fastembed.common.model_description import ModelSource
        from fastembed.rerank.cross_encoder import TextCrossEncoder
    onnxruntime.disable_telemetry_events()
    if name.lower() not in {m["model"].lower() for m in TextCrossEncoder.list_supported_models()}:
        TextCrossEncoder.add_custom_model(name, ModelSource(hf=name))
    folder = str(root / name) if (root / name).is_dir() else None
    try:
        return TextCrossEncoder(name, cache_dir=model_cache(), specific_model_path=folder)
    except Exception as error:
        raise OutlastError(
            "model_not_configured",
            f"The reranker {name} cannot be loaded ({error!s:.300}). It must be one of "
            "fastembed's, or a folder or Hugging Face repository that has onnx/model.onnx.",
        ) from None
