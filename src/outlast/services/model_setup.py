"""Building the model registry from a workspace's configuration, with a reader for PDFs."""

import functools
from collections.abc import Callable

from outlast.core.clock import Clock
from outlast.db.database import Database
from outlast.documents import formats, isolation
from outlast.documents.files import DocumentFile
from outlast.models.config import ModelConfig
from outlast.models.registry import ModelRegistry
from outlast.services.environment import Environment
from outlast.services.workspace_file import WorkspaceFile


def model_config(environment: Environment, toml: WorkspaceFile) -> ModelConfig:
    key = environment.provider_key
    return ModelConfig(
        bindings=toml.models,
        model=environment.model,
        embedding_model=environment.embedding_model,
        provider=environment.provider and environment.provider.strip().lower(),
        provider_url=environment.provider_url,
        provider_key=key.get_secret_value() if key else None,
        variable=environment.variable,
    )


def models_of(
    current: Callable[[], tuple[Environment, WorkspaceFile]],
    clock: Clock,
    database: Database | None = None,
) -> ModelRegistry:
    return ModelRegistry(lambda: model_config(*current()), clock, _pdf_text, database)


def _pdf_text(name: str, data: bytes) -> str:
    return document_text(name if name.lower().endswith(".pdf") else f"{name}.pdf", data)


@functools.lru_cache(maxsize=8)  # Each turn of a conversation sends its files again.
def document_text(name: str, data: bytes) -> str:
    file = DocumentFile(name, data)
    with isolation.saved(file) as saved:
        read = isolation.parse(saved).result()
    parsed = formats.finished(file, read, "To send a scan, run OCR on it first.")
    return "\n\n".join([parsed.text, *(f"[{warning}]" for warning in parsed.warnings)])
