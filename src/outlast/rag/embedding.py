"""The model that turns texts into vectors. It runs at a provider or in this process."""

import asyncio
import functools
import itertools
import math
import operator
import os
import statistics
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import digest
from outlast.core.secrets import masked
from outlast.models.config import EMBEDDING, LOCAL, ModelBinding
from outlast.models.openai_calls import create_embeddings
from outlast.services.platform import Platform, Resource
from outlast.services.settings import read_settings

if TYPE_CHECKING:
    from fastembed import TextEmbedding

MAX_DIMENSIONS = 16_000
RELATED = 0.2
"""A text is related if it is this far along the way from unrelated to identical."""

_UNRELATED = (
    "Glaciers carve deep valleys over millennia.",
    "She tuned her cello before rehearsal.",
    "Compilers translate source into machine instructions.",
    "Knead dough until smooth, then let it rise.",
    "Parliament debated pension reform yesterday.",
    "Their goalkeeper saved two penalties.",
)
one_local_call = threading.Lock()
"""Allows one local model call at a time, because a single call already uses every core."""


@dataclass(frozen=True)
class Embedder:
    """Turns texts into vectors of length 1 with one embedding model."""

    platform: Platform
    binding: ModelBinding

    @classmethod
    async def configured(cls, platform: Platform) -> "Embedder | None":
        name = (await read_settings(platform)).embedding_model or EMBEDDING
        binding = platform.models.config().binding(name)
        return cls(platform, binding) if binding.model else None

    @property
    def space(self) -> str:
        """An id for the model and its options. Vectors with the same id can be compared."""
        return digest(self.binding.model, fingerprint(self.binding.options))[:16]

    async def embed(self, texts: Sequence[str], *, as_query: bool = False) -> list[list[float]]:
        if (name := self.binding.model).startswith(LOCAL):
            work = functools.partial(_embed_here, name.removeprefix(LOCAL), masked(texts), as_query)
            return [unit(vector) for vector in await asyncio.to_thread(work)]
        reply = await create_embeddings(self.platform.models.alone(self.binding), list(texts), {})
        try:
            ordered = sorted(reply.data, key=lambda item: item.index or 0)
            vectors = [unit(item.embedding) for item in ordered]
        except (OutlastError, AttributeError, TypeError):
            vectors = []
        if len(vectors) != len(texts) or len({*map(len, vectors)}) != 1:
            problem = "The model provider failed: its reply is not one vector for each text"
            raise OutlastError("model_unavailable", problem)
        return vectors

    async def least_related(self) -> float:
        """The similarity below which two texts have nothing to do with each other.

        Unrelated texts score about 0 with some models and 0.7 with others, so this is measured.
        """
        known = self.platform.resource(_Baselines).by_space
        if self.space not in known:
            vectors = await self.embed(_UNRELATED)
            pairs = itertools.combinations(vectors, 2)
            known[self.space] = statistics.mean(sum(map(operator.mul, *pair)) for pair in pairs)
        return known[self.space] + RELATED * (1 - known[self.space])


class _Baselines(Resource):
    def __init__(self, platform: Platform) -> None:
        self.by_space: dict[str, float] = {}


def unit(vector: Sequence[float]) -> list[float]:
    try:
        length = math.hypot(*vector) if len(vector) <= MAX_DIMENSIONS else 0
    except (TypeError, OverflowError):
        length = 0
    if not 0 < length < math.inf:
        problem = f"An embedding must be 1 to {MAX_DIMENSIONS:,} finite numbers, not all of them 0."
        raise OutlastError("request_invalid", problem)
    return [float(number) / length for number in vector]


def _embed_here(name: str, texts: list[str], as_query: bool) -> list[list[float]]:
    with one_local_call:
        model = _loaded(name)
        vectors = model.query_embed(texts) if as_query else model.embed(texts, batch_size=16)
        return [vector.tolist() for vector in vectors]


def model_cache() -> str:
    return os.environ.get("FASTEMBED_CACHE_PATH") or str(Path.home() / ".cache" / "fastembed")


@functools.cache
def _loaded(name: str) -> "TextEmbedding":
    with needing("rag", "A local embedding model"):
        import onnxruntime
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
    onnxruntime.disable_telemetry_events()
    if name.lower() not in {m["model"].lower() for m in TextEmbedding.list_supported_models()}:
        # `dim` is only a description. The model's ONNX graph decides the size of its vectors.
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)
    try:
        return TextEmbedding(name, cache_dir=model_cache())
    except Exception as error:
        raise OutlastError(
            "model_not_configured",
            f"The embedding model {name} cannot be loaded ({error!s:.300}). It must be one of "
            "fastembed's, or a Hugging Face repository that has onnx/model.onnx.",
        ) from None
