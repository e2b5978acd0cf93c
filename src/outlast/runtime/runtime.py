"""`Runtime`: the one place where a workspace, a database and a worker are connected."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from outlast.agents.adapters.mcp_pool import McpPool
from outlast.ambient_client.client import AmbientClient
from outlast.auth import keys
from outlast.auth.authenticator import Authenticator
from outlast.auth.key_operations import Keys
from outlast.blueprints.client_tasks import Tasks
from outlast.blueprints.storage import StorageReader
from outlast.blueprints.topology import Blueprint
from outlast.chat.admission import ChatRequest, ChatService
from outlast.connect.broker import Broker
from outlast.connect.installing import Connections
from outlast.core.callers import Caller, Partition
from outlast.core.clock import Clock
from outlast.core.credentials import CODE
from outlast.core.errors import OutlastError, UsageError
from outlast.core.files import File, given_files
from outlast.core.ids import checked_run_id
from outlast.core.messages import Message
from outlast.core.runs import Priority, Run, RunKind
from outlast.core.threads import executors_with_context
from outlast.db import schema
from outlast.durable.instance import Program
from outlast.durable.policy import checked_priority
from outlast.durable.scope import open_runners
from outlast.durable.workflows import Workflow
from outlast.engine.context import EngineOptions
from outlast.engine.engine import Engine
from outlast.engine.inbox_operations import Inbox
from outlast.engine.monitor import Monitor
from outlast.engine.new_runs import StartOptions, new_run
from outlast.engine.queue_operations import Queues
from outlast.engine.run_operations import Runs
from outlast.engine.schedule_operations import Schedules, declare
from outlast.engine.wait_operations import Waits
from outlast.evals.operations import Evals
from outlast.models.bound import BoundModel
from outlast.models.budgets import Budgets, Declared
from outlast.models.config import NoProvider
from outlast.models.daily_usage import Day, last_days
from outlast.models.interface import ModelChoice
from outlast.models.manual import ManualModel
from outlast.notify.operations import Notifications
from outlast.releases.old_releases import OldReleases
from outlast.releases.operations import Releases
from outlast.runtime import loading, publishing
from outlast.runtime.engines import open_engine, options_of
from outlast.runtime.hooks import session_hooks
from outlast.runtime.identity_providers import IdentityProviders
from outlast.runtime.imports import kept_on_failure
from outlast.runtime.manifest import Manifest
from outlast.runtime.programs import programs_of
from outlast.runtime.workspace import Workspace
from outlast.services.app_database.outbox import Outbox
from outlast.services.environment import Environment
from outlast.services.platform import Platform
from outlast.services.scope import PlatformSource
from outlast.sessions.operations import Sessions
from outlast.users.eraser import Eraser
from outlast.users.operations import Users

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession
    from sqlalchemy.orm import Session

_MANUAL = ManualModel()


class Runtime:
    """Runs a workspace's agents and workflows in this process, for the length of an `async with`.

    Runs that are unfinished at the end continue when a runtime next opens the same database.

    Args:
        directory: The workspace's folder.
        env: Configuration variables that override the environment and `.env`.
        dev: Development mode. It applies those of your migrations that only add, replays each run
            before suspending it, and uses the manual stand-in model if no model is set up.
        worker: Whether this process executes runs. If false, it can still start, answer and follow
            runs, which other processes execute.

    Example:
        ```python
        async with Runtime("my-workspace") as runtime:
            run = await runtime.start("greet", {"name": "Ada"})
            print(await runtime.runs.result(run.id))
        ```
    """

    runs: Runs
    waits: Waits
    inbox: Inbox
    queues: Queues
    releases: Releases
    evals: Evals
    notifications: Notifications
    schedules: Schedules
    sessions: Sessions
    keys: Keys
    users: Users
    connections: Connections
    client: AmbientClient
    """This runtime's data plane. `ambient` reaches that of the most recently opened runtime."""
    chat: ChatService
    """Used by the protocols. This attribute and those below it are not part of the public API."""
    engine: Engine
    authenticator: Authenticator
    identity_providers: IdentityProviders
    tasks: Tasks
    monitor: Monitor
    needs_keys: bool
    load_error: OutlastError | None = None
    """Why the last reload failed, while the earlier code is still in use."""
    workspace: Workspace
    platform: Platform

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        dev: bool = False,
        worker: bool = True,
    ) -> None:
        self.directory = Path(directory).expanduser().resolve()
        self._env = dict(env or {})
        self.is_dev, self._has_worker, self._is_draining = dev, worker, False
        self._clock = Clock()
        self._mcp = McpPool(self.directory)
        self._exits: contextlib.AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        if self._exits:
            raise UsageError("This runtime has been opened before. Make another.")
        self.workspace = loading.load(await self._find_code(), home=self.directory)
        environment = self._environment()
        self.workspace.require(environment)
        async with contextlib.AsyncExitStack() as exits:
            environment.make_data_folder()
            self.platform = platform = Platform(
                self.directory, environment, self.workspace.toml, self._clock
            )
            platform.models.is_dev = self.is_dev
            exits.push_async_callback(platform.close)
            await platform.store.write(schema.migrate)
            await self._join_deployment()
            exits.enter_context(executors_with_context(asyncio.get_running_loop()))
            self.engine = platform.engine = engine = await open_engine(
                platform, self._options(), exits
            )
            self._old = engine.context.old_code = OldReleases(platform, engine.context)
            exits.push_async_callback(self._old.close)
            self._offer_operations(engine, platform)
            await self._deploy(self.workspace, environment)
            exits.push_async_callback(self._mcp.close)
            if self._has_worker:
                exits.push_async_callback(engine.worker.stop)
                await engine.worker.start()
            open_runners.append(engine)
            exits.callback(open_runners.remove, engine)
            self._exits = exits.pop_all()
        return self

    async def _find_code(self) -> Path:
        return self.directory

    def _environment(self) -> Environment:
        return Environment.of(self.directory, **self._env)

    async def _join_deployment(self) -> None:
        await self.platform.require_same_objects()
        self.needs_keys = not self.is_dev or await self.platform.store.read(keys.are_in_use)

    def _offer_operations(self, engine: Engine, platform: Platform) -> None:
        self.client = AmbientClient(PlatformSource({}, platform))
        self.runs = Runs(engine, lambda: self.workspace.internal)
        self.waits, self.schedules = Waits(engine), Schedules(engine)
        self.queues = Queues(engine, lambda: self.workspace.listed("workflow"))
        self.releases = Releases(platform, engine, self.queues, self._old)
        self._budgets = Budgets(
            platform.store, self._clock, lambda: engine.context.alerts.worker_id
        )
        platform.models.budgets = self._budgets
        self.inbox, self.monitor = Inbox(engine), Monitor(engine)
        self.sessions = Sessions(platform, session_hooks(platform))
        self.chat = ChatService(engine, platform)
        self.connections, self.tasks = Connections(platform.resource(Broker)), Tasks(engine)
        self.keys = Keys(platform.store, self._clock)
        self.notifications = Notifications(engine)
        self.users, self.evals = Users(platform, engine), Evals(platform, engine)
        platform.provide(Eraser(platform, session_hooks(platform)))
        self.authenticator = Authenticator(
            platform.store, self._clock, platform.environment.rate_limit
        )

    async def drain(self) -> None:
        """Stop taking work, let steps finish for the grace period, and release the other runs."""
        self._is_draining = True
        if self._has_worker:
            await self.engine.worker.stop()

    async def require_ready(self) -> None:
        """Raise OutlastError (`not_ready`) if the runtime is draining or the database is down."""
        if self._is_draining:
            raise OutlastError("not_ready", "The server is stopping.")
        await self.monitor.require_ready()

    async def __aexit__(self, *error: object) -> None:
        if self._exits:
            await self._exits.aclose()

    async def start(
        self,
        workflow: str | Workflow[..., Any],
        input: Mapping[str, object] | None = None,
        *,
        id: str | None = None,
        caller: Caller | None = None,
        priority: Priority | None = None,
        transaction: "AsyncSession | Session | None" = None,
    ) -> Run:
        """Start a workflow, and return the run without waiting for it to finish.

        Args:
            workflow: The workflow, or its name.
            input: The workflow's arguments, by name.
            id: The run's id. Starting again with the same id and input returns the same run.
                Each tenant has its own ids, so that of a tenant's run gets a suffix.
            caller: The person for whom the run is started.
            priority: `"high"`, `"normal"` or `"low"`, in place of the workflow's own.
            transaction: A SQLAlchemy session on your own database. The run then starts if and
                only if its transaction commits, and does not exist before that.
        """
        name = workflow if isinstance(workflow, str) else workflow.name
        run_id = None if id is None else checked_run_id(id)
        given = {} if input is None else input
        options = StartOptions(caller=_checked(caller), priority=checked_priority(priority))
        if transaction is None:
            return await self.engine.start("workflow", name, given, id=run_id, **options)
        new = new_run(self.engine.find("workflow", name), given, run_id, None, options)
        return await self.platform.resource(Outbox).start(transaction, new)

    async def start_many(
        self,
        workflow: str | Workflow[..., Any],
        inputs: Sequence[Mapping[str, object]],
        *,
        caller: Caller | None = None,
        priority: Priority | None = None,
        idempotency_key: str | None = None,
    ) -> list[str]:
        """Start a run for each of up to 10,000 inputs, all or none, and return their ids.

        Args:
            idempotency_key: A repeat with the same key and inputs gives the same runs.
        """
        name = workflow if isinstance(workflow, str) else workflow.name
        options = StartOptions(caller=_checked(caller), priority=checked_priority(priority))
        return await self.engine.start_many(name, inputs, idempotency_key, **options)

    async def send(
        self,
        agent: str,
        text: str = "",
        *,
        session: str | None = None,
        kind: str | None = None,
        payload: object = None,
        files: Sequence[File | str | os.PathLike[str]] = (),
        steer: bool = False,
        idempotency_key: str | None = None,
        caller: Caller | None = None,
        priority: Priority | None = None,
    ) -> Run:
        """Send a message to an agent, and return the run without waiting for the reply.

        Args:
            agent: The agent's name.
            session: The id of the conversation. Messages of one session are handled in order.
            kind: The kind of a structured message, for the agent's message handler.
            payload: The data of a structured message, for the agent's message handler.
            files: Files of any type, each a `File` or a path on this machine.
            steer: If the agent is at work in this session, give it the message before its next
                model call. The run that is returned then ends with the same answer.
            idempotency_key: Sending the same message with the same key returns the same run.
            caller: The person who sends it. `session` and `idempotency_key` are then their own.
            priority: For a message that nobody waits for. By default it goes before batch work.
        """
        attached = await given_files(files)
        message = Message(role="user", content=text, kind=kind, payload=payload, files=attached)
        sender = CODE.acting_for(person, [agent], []) if (person := _checked(caller)) else CODE
        request = ChatRequest(
            agent=agent,
            messages=[message],
            credential=sender,
            steer=steer,
            session=None if session is None else sender.session_id(session),
            idempotency_key=idempotency_key,
            priority=checked_priority(priority),
        )
        return (await self.chat.send(request)).run

    def describe_models(self) -> dict[str, str]:
        """Return, by agent name, the model that the agent uses or the reason why it has none."""
        described = {}
        for name, agent in self.workspace.agents.items():
            try:
                described[name] = self.model(agent.model).route.label
            except OutlastError as error:
                described[name] = f"no model. {error.message}"
        return described

    def storage_of(self, blueprint: str, partition: Partition | None = None) -> StorageReader:
        """Return a reader for the artifacts and records of the blueprint with this name."""
        if not isinstance(self.workspace.workflows.get(blueprint), Blueprint):
            raise OutlastError("workflow_not_found", f"There is no blueprint {blueprint!r:.200}.")
        return StorageReader(self.platform.store, blueprint, None, lambda: None, partition)

    async def daily_usage(self, days: int, zone: tzinfo) -> list[Day]:
        """Return how much ran on each recent day, and what it cost.

        Args:
            days: How many days to report.
            zone: The time zone in which each day begins and ends.
        """
        now, internal = self._clock.now(), self.workspace.internal
        return await self.platform.store.read(last_days, days, now, zone, internal)

    def manifest(self) -> Manifest:
        """Describe the workspace's agents and workflows, except the internal ones."""
        return Manifest.of(self.workspace)

    async def reload(self) -> None:
        """Load the workspace again. If it is invalid, this raises and the old code stays in use."""
        await self._load(self.workspace.root)

    async def _load(self, code: Path) -> None:
        try:
            environment = self._environment()
            with kept_on_failure():
                (loaded := loading.load(code, home=self.directory, fresh=True)).require(environment)
                release = await self._publish(loaded, environment)
            await self._change_to(loaded, environment, release)
        except OutlastError as error:
            self.load_error = error
            raise
        self.load_error = None

    async def _deploy(self, workspace: Workspace, environment: Environment) -> None:
        await self._change_to(workspace, environment, await self._publish(workspace, environment))

    async def _publish(self, workspace: Workspace, environment: Environment) -> str | None:
        """Do all that could reject a workspace, and return the id of its release."""
        identity_providers, release = IdentityProviders.of(workspace.toml.auth, environment), None
        if self.is_dev:
            await publishing.apply_adding_migrations(workspace, environment)
        else:
            release = await publishing.store_release(workspace, self.platform)
        await publishing.seed_prompts(workspace, self.platform)
        self.identity_providers = identity_providers
        return release

    async def _change_to(
        self, workspace: Workspace, environment: Environment, release: str | None
    ) -> None:
        await self.engine.deploy(self._adopt(workspace, environment), release)
        await declare(self.engine, workspace.workflows.values())

    def _adopt(
        self, workspace: Workspace, environment: Environment
    ) -> dict[tuple[RunKind, str], Program]:
        self.workspace, platform = workspace, self.platform
        has_handlers = any(agent.on_message for agent in workspace.agents.values())
        self._budgets.declared = Declared(workspace.limits, workspace.toml.limits, has_handlers)
        platform.code_root = self._mcp.root = workspace.root
        platform.reconfigure(environment, workspace.toml)
        store, clock, links = platform.store, platform.clock, platform.links
        return programs_of(workspace, self.model, store, clock, self._mcp, links)

    def model(self, choice: ModelChoice) -> BoundModel:
        """Resolve a model choice. In development mode, a missing provider gives the stand-in."""
        try:
            return self.platform.models.bind(choice)
        except NoProvider:
            if self.is_dev:
                return self.platform.models.bind(_MANUAL)
            raise

    def _options(self) -> EngineOptions:
        return options_of(self.platform.environment, is_dev=self.is_dev)


def _checked(caller: Caller | None) -> Caller | None:
    if not isinstance(caller, Caller | None):
        raise UsageError("caller= takes Caller(user, tenant), from outlast.")
    return caller
