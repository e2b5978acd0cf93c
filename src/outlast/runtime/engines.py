"""Making a process's engine, with the dispatcher, notifications and telemetry that are set up."""

import asyncio
import dataclasses
import functools
from contextlib import AsyncExitStack

from outlast.core.extras import needing
from outlast.core.runs import DEFAULT_QUEUE
from outlast.db.notifier import PostgresNotifier
from outlast.engine.context import EngineContext, EngineOptions
from outlast.engine.database_dispatcher import DatabaseDispatcher
from outlast.engine.dispatcher import DispatcherFactory
from outlast.engine.engine import Engine
from outlast.engine.run_hooks import RunHooks
from outlast.runtime.hooks import run_hooks
from outlast.services.environment import Environment
from outlast.services.platform import Platform


def options_of(environment: Environment, *, is_dev: bool) -> EngineOptions:
    """In development there is one process, so it serves every queue."""
    named = {field.name for field in dataclasses.fields(EngineOptions)} - {"queues"}
    queues = environment.queues or (None if is_dev else (DEFAULT_QUEUE,))
    return EngineOptions(rehearse=is_dev, queues=queues, **environment.model_dump(include=named))


async def open_engine(platform: Platform, options: EngineOptions, exits: AsyncExitStack) -> Engine:
    environment = platform.environment
    locks, hooks = environment.data_dir / "workers", _hooks(platform, exits)
    context = EngineContext(platform.store, platform.clock, locks, options, hooks, platform)
    exits.push_async_callback(context.instances.evict, 0)
    exits.callback(asyncio.create_task(context.instances.keep_evicting()).cancel)
    if not platform.store.is_sqlite:
        direct = environment.direct_database_url
        context.notifier = PostgresNotifier(
            platform.store, context.on_notification, direct.get_secret_value() if direct else None
        )
        task = asyncio.create_task(context.notifier.run())
        exits.push_async_callback(asyncio.wait, [task])
        exits.callback(task.cancel)
    engine = Engine(context, platform.links, _dispatcher(environment, options))
    await exits.enter_async_context(engine.worker.dispatcher.opened())
    return engine


def _dispatcher(environment: Environment, options: EngineOptions) -> DispatcherFactory:
    """An editor's runs can execute only in its own process, so it has no use for Temporal."""
    if (settings := environment.temporal) is None or options.folder:
        return DatabaseDispatcher
    with needing("temporal", "OUTLAST_TEMPORAL_ADDRESS"):
        from outlast.engine.temporal.dispatcher import TemporalDispatcher
    return functools.partial(TemporalDispatcher, settings)


def _hooks(platform: Platform, exits: AsyncExitStack) -> RunHooks:
    hooks = run_hooks(platform)
    if not (endpoint := platform.environment.otlp_endpoint):
        return hooks
    with needing("otel", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        from outlast.telemetry import Telemetry
    telemetry = Telemetry(endpoint, platform.store)
    exits.push_async_callback(telemetry.close)
    return dataclasses.replace(hooks, on_execute=[*hooks.on_execute, telemetry.watch])
