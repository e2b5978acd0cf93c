"""Connecting to Temporal, and saying in our own words why that fails."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path

from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, TLSConfig

from outlast.core.errors import OutlastError
from outlast.engine.temporal.settings import TemporalSettings

PATIENCE = 5.0
"""The most seconds that a call to Temporal may take."""


async def connect(settings: TemporalSettings, identity: str, *, lazy: bool = False) -> Client:
    """A lazy client connects at its first call, and cannot serve a worker."""
    return await Client.connect(
        settings.address,
        namespace=settings.namespace,
        api_key=settings.api_key,
        tls=_tls(settings) if settings.uses_tls else False,
        identity=identity,
        lazy=lazy,
        runtime=_runtime(),
    )


@contextlib.asynccontextmanager
async def calling(settings: TemporalSettings) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    except (RPCError, RuntimeError, TimeoutError) as error:
        cause = str(error)[:300] or f"It gave no answer in {PATIENCE:g} s."
        problem = f"Temporal at {settings.address} cannot be used. {cause}"
        raise OutlastError("not_ready", problem) from None


@functools.cache
def _runtime() -> Runtime:
    """Its own log would go to the console, and not be JSON. We report what fails."""
    return Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)


def _tls(settings: TemporalSettings) -> TLSConfig:
    if bool(settings.tls_cert) != bool(settings.tls_key):
        problem = "Set both OUTLAST_TEMPORAL_TLS_CERT and OUTLAST_TEMPORAL_TLS_KEY, or neither."
        raise OutlastError("configuration_invalid", problem)
    return TLSConfig(
        server_root_ca_cert=_read(settings.tls_ca),
        domain=settings.tls_server_name,
        client_cert=_read(settings.tls_cert),
        client_private_key=_read(settings.tls_key),
    )


def _read(file: Path | None) -> bytes | None:
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        problem = f"The TLS file {file} for Temporal cannot be read ({error.strerror})."
        raise OutlastError("configuration_invalid", problem) from None
