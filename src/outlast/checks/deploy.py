"""Asking, before a deploy, what the code on disk would do to the runs that are under way."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from outlast.agents.adapters.mcp_pool import McpPool
from outlast.checks.advice import shared_files_advice, unset_variables, upgrade_advice
from outlast.connect import store as connections
from outlast.core.clock import Clock
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.journal import History
from outlast.core.runs import RunKind
from outlast.core.signed_urls import UrlSigner
from outlast.db import schema
from outlast.db.database import Database
from outlast.db.transaction import Tx
from outlast.durable.nondeterminism import NondeterminismError
from outlast.durable.replay import replay
from outlast.engine import logs
from outlast.engine.store import journal, runs, schedules
from outlast.releases import agent_versions, pins
from outlast.runtime import loading
from outlast.runtime.programs import programs_of
from outlast.services import versions
from outlast.services.app_database.advice import tables_advice
from outlast.services.environment import Environment
from outlast.services.model_setup import models_of
from outlast.services.prompt_files import require_not_emptied, takes_file
from outlast.services.prompts import undeclared
from outlast.services.versions import VersionKey


class UnfitRun(Record):
    run_id: str
    kind: RunKind
    name: str
    message: str
    release: str | None = None
    """For a run that stays, the release on which it does."""


class Report(Record):
    has_database: bool = True
    """False if Outlast has never run with this configuration, so that no run could be checked."""
    replayed: int = 0
    moving: list[str] = []
    """The ids of the runs that the code fits."""
    staying: list[UnfitRun] = []
    blocked: list[UnfitRun] = []
    warnings: list[str]


async def report_on(root: Path) -> Report:
    async with contextlib.aclosing(DeployCheck(root)) as rehearsal:
        return await rehearsal.check()


class DeployCheck:
    """Loads a workspace's code without a worker, to replay runs.

    No step runs, and nothing is saved.
    """

    def __init__(
        self, root: Path, home: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        logs.install()
        self.environment = Environment.of(home or root, **env or {})
        self.workspace = loading.load(root, home=home)
        self._database = Database(self.environment.database)
        self._models = models_of(lambda: (self.environment, self.workspace.toml), Clock())
        unsigned = UrlSigner(self.environment.url, list)  # Only steps sign anything.
        self._programs = programs_of(
            self.workspace, self._models.bind, self._database, Clock(), McpPool(root), unsigned
        )

    async def replay(self, history: History) -> list[str]:
        """Return the names of the next steps and waits.

        Raises NondeterminismError on a mismatch.
        """
        kind, name = history.origin.kind, history.origin.name
        if (program := self._programs.get((kind, name))) is None:
            raise NondeterminismError.program_removed(kind, name)
        return [command.name for command in await replay(program, history)]

    async def check(self) -> Report:
        read, environment = self._database.read, self.environment
        has_file = environment.database_url or environment.database_file.exists()
        revision = await read(schema.version) if has_file else None
        warnings = await self._unbound_models() + [*upgrade_advice(self.workspace)]
        warnings += unset_variables(self.workspace, environment)
        if (revision or "") >= "0002":
            warnings += await read(self._about_prompts)
            warnings += await read(shared_files_advice, self.workspace)
        if advice := await tables_advice(self.workspace.root, environment):
            warnings.append(advice)
        if revision is None:
            self._require_connections(set())
            return Report(has_database=False, warnings=warnings)
        await read(self._require_bound, revision)
        warnings += [
            f"The schedule '{s.name}' starts '{s.workflow}', which the workspace does not have."
            for s in await read(schedules.dynamic)
            if s.workflow not in self.workspace.workflows
        ]
        run_ids = await read(runs.unfinished_ids)
        report = Report(replayed=len(run_ids), warnings=warnings)
        for run_id in run_ids:
            if (unfit := await self._unfit(run_id, revision)) is None:
                report.moving.append(run_id)
            else:
                (report.staying if unfit.release else report.blocked).append(unfit)
        return report

    async def _unfit(self, run_id: str, revision: str) -> UnfitRun | None:
        read, workspace, release = self._database.read, self.workspace, None
        history = await read(journal.history, run_id, datetime.now(UTC), revision=revision)
        try:
            await self.replay(history)
            return None
        except NondeterminismError as error:
            divergence = error
        if revision >= "0021":
            deployed = pins.Deployed(self._programs, workspace.toml.on_change, workspace.release)
            try:
                release = await read(pins.release_for, run_id, deployed, divergence)
            except NondeterminismError as refusal:
                divergence = refusal
        which = history.origin.model_dump(include={"run_id", "kind", "name"})
        return UnfitRun(**which, message=divergence.message, release=release)

    async def aclose(self) -> None:
        await self._models.close()
        await self._database.close()

    def _require_bound(self, tx: Tx, revision: str) -> None:
        if revision >= "0008":
            agent_versions.require_unchanged(tx, self.workspace.agent_versions)
        installed = connections.ids(tx) if revision >= "0007" else set()
        self._require_connections(installed)

    def _require_connections(self, installed: set[str]) -> None:
        if problems := " ".join(self.workspace.missing_connections(installed)):
            raise OutlastError("binding_invalid", problems)

    def _about_prompts(self, tx: Tx) -> list[str]:
        """Return warnings about prompts. Raises if a published instruction would fail its runs."""
        warnings = []
        for name, agent in self.workspace.agents.items():
            files = self.workspace.prompt_files(name)
            for key, text in files.items():
                address = VersionKey("prompts", name, key)
                published = versions.get(tx, address)
                if takes_file(tx, address, text):
                    require_not_emptied(tx, address, text)
                elif published and published.value != text:
                    warnings.append(
                        f"The file prompts/{key}.md of the agent '{name}' is ignored, because "
                        f"version {published.version} has been published in its place."
                    )
            for role in agent.roles:
                address = VersionKey("prompts", name, key := role.prompt_key)
                if key in files and takes_file(tx, address, files[key]):
                    continue
                if (published := versions.get(tx, address)) is None:
                    warnings += [
                        f"The {role.label} has no instruction: add prompts/{key}.md."
                    ] * role.needs_instruction
                elif problem := undeclared(name, key, published.value, role.prompt_variables):
                    raise OutlastError("prompt_invalid", problem)
        return warnings

    async def _unbound_models(self) -> list[str]:
        warnings = []
        for agent in self.workspace.agents.values():
            try:
                for binding in (agent.model, *(sub.model for sub in agent.subagents.values())):
                    await self._models.bind(binding or agent.model).load()
            except OutlastError as error:
                warnings.append(f"The agent '{agent.name}' has no model. {error.message}")
        return warnings
