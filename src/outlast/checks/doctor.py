"""What a workspace has configured, what it lacks, and how to fix that. It writes no data."""

import functools
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path

from outlast.browser.chromium import find_chromium
from outlast.checks.advice import unset_variables
from outlast.checks.deploy import report_on
from outlast.checks.doctor_models import Finding, Status, model_findings
from outlast.checks.doctor_temporal import temporal_findings
from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.core.runs import SYSTEM
from outlast.models.config import EMBEDDING
from outlast.models.registry import ModelRegistry
from outlast.runtime import loading
from outlast.sandboxes.isolation import find_bubblewrap
from outlast.services.app_database.advice import tables_advice
from outlast.services.environment import Environment
from outlast.services.keyring import Keyring
from outlast.services.model_setup import models_of

_EXTRAS = {"rag": "pypdfium2", "mcp": "mcp", "otel": "opentelemetry.sdk", "testing": "pytest"}


async def examine(root: Path, *, call: bool = False) -> list[Finding]:
    try:
        environment, workspace = Environment.of(root), loading.load(root)
        workspace.require(environment)
    except OutlastError as error:
        return [Finding(topic="workspace", status="problem", detail=error.message)]
    workflows = [name for name in workspace.workflows if name not in SYSTEM]
    agents = ", ".join(workspace.agents) or "none"
    held = f"Agents: {agents}. Workflows: {', '.join(workflows) or 'none'}."
    models = models_of(lambda: (environment, workspace.toml), Clock())
    try:
        about_models = await model_findings(models, workspace, call=call)
    finally:
        await models.close()
    temporal = environment.temporal
    return [
        Finding(topic="workspace", status="ok", detail=held),
        *(
            Finding(topic="variables", status="problem", detail=detail)
            for detail in unset_variables(workspace, environment)
        ),
        *await _deployment(root, environment),
        *([each async for each in temporal_findings(temporal)] if temporal else []),
        *about_models,
        *_embeddings(models),
        *_machine(environment),
    ]


async def _deployment(root: Path, environment: Environment) -> list[Finding]:
    try:
        report = await report_on(root)
    except OutlastError as error:
        return [Finding(topic="database", status="problem", detail=error.message)]
    where = "OUTLAST_DATABASE_URL" if environment.database_url else environment.database_file
    found = [
        Finding(
            topic="database", status="ok", detail=f"{where}. Unfinished runs: {report.replayed}."
        )
    ]
    if advice := await tables_advice(root, environment):
        found.append(Finding(topic="your tables", status="problem", detail=advice))
    if report.blocked:
        detail = f"This code would block {len(report.blocked)}. `outlast check` says why."
        found.append(Finding(topic="runs", status="problem", detail=detail))
    return found


def _embeddings(models: ModelRegistry) -> Iterator[Finding]:
    if model := models.config().binding(EMBEDDING).model:
        yield Finding(topic="embeddings", status="ok", detail=model)
    else:
        detail = "Search is by keyword only. Set OUTLAST_EMBEDDING_MODEL for hybrid search."
        yield Finding(topic="embeddings", status="optional", detail=detail)


def _machine(environment: Environment) -> Iterator[Finding]:
    yield Finding(
        topic="storage",
        status="ok",
        detail="OUTLAST_STORAGE_URL" if environment.storage_url else str(environment.data_dir),
    )
    key = (
        "OUTLAST_SECRET_KEY"
        if environment.secret_key
        else "Generated in the data folder. Back it up."
    )
    yield _tried("secret key", Keyring(environment).require_given, key, "problem")
    yield _tried("browser", lambda: find_chromium(environment), "Chromium", "optional")
    yield _tried("sandboxes", find_bubblewrap, "bubblewrap", "optional")
    for extra, module in _EXTRAS.items():
        yield _tried(
            f"extra {extra}", functools.partial(_import, extra, module), "Installed", "optional"
        )


def _import(extra: str, module: str) -> None:
    with needing(extra, "It"):
        importlib.import_module(module)


def _tried(topic: str, check: Callable[[], object], detail: str, otherwise: Status) -> Finding:
    try:
        check()
    except OutlastError as error:
        return Finding(topic=topic, status=otherwise, detail=error.message)
    return Finding(topic=topic, status="ok", detail=detail)
