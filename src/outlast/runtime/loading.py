"""Finding a workspace's agents and workflows, and saying exactly where one is wrong."""

import contextlib
import glob
import importlib
import inspect
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from outlast.agents.adapters.children import AgentTool, WorkflowTool
from outlast.agents.agent import Agent
from outlast.agents.middleware.interface import checked_middleware
from outlast.agents.tools import AnyTool, Tool
from outlast.blueprints import packaging
from outlast.blueprints.topology import Blueprint
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_name
from outlast.core.runs import RunKind
from outlast.durable.steps import Step
from outlast.durable.workflows import Workflow
from outlast.releases.agent_versions import digest_of
from outlast.releases.archives import manifest_in
from outlast.runtime.imports import mounted, own_modules
from outlast.runtime.workspace import SYSTEM_WORKFLOWS, Workspace
from outlast.services.conventions import authenticate_function, config_model
from outlast.services.prompt_files import misnamed_file
from outlast.services.prompts import undeclared
from outlast.services.workspace_file import (
    FILE,
    AgentEntry,
    BlueprintEntry,
    WorkflowEntry,
    WorkspaceFile,
    require_workspace,
)

MAX_PROMPT_BYTES = 2**20


def load(root: Path, *, home: Path | None = None, fresh: bool = False) -> Workspace:
    """Import a workspace. Raises one error that lists every problem with its file and line.

    If `root` is an unpacked release, `home` is the folder that has `.env` and the projects.
    """
    require_workspace(root)
    hidden: set[tuple[RunKind, str]] = {("workflow", name) for name in SYSTEM_WORKFLOWS}
    toml, system = WorkspaceFile.read(root), dict(SYSTEM_WORKFLOWS)
    workspace = Workspace(root, home or root, toml, workflows=system, internal=hidden)
    with mounted(root, fresh=fresh):
        _Loader(workspace).load()
    if root != workspace.home and (manifest := manifest_in(root)):
        workspace.release = root.name
        workspace.digests |= manifest.agent_digests
    return workspace


class _Misplaced(Exception):
    """A loading error whose message already names its location."""


class _Loader:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._root = workspace.root
        self._problems: list[str] = []

    def load(self) -> None:
        toml = self._workspace.toml
        scanned = toml.workflows is None
        files = self._visible("workflows/*.py")
        for flow in (
            [WorkflowEntry(name=f.stem) for f in files] if scanned else toml.workflows or []
        ):
            with self._reporting(self._root / "workflows" / f"{flow.name}.py" if scanned else None):
                self._load_workflows(flow, scanned=scanned)
        for name, entry in toml.blueprints.items():
            with self._reporting(None):
                self._enable(name, entry)
        folders = [f for f in self._visible("agents/*") if any(f.glob("*.py"))]
        agents = [AgentEntry(name=f.name) for f in folders] if toml.agents is None else toml.agents
        for agent in agents:
            with self._reporting(self._root / (agent.dir or f"agents/{agent.name}") / "agent.py"):
                self._load_agent(agent)
        with self._reporting(self._root / "config.py"):
            config_model(self._root)
        with self._reporting(self._root / "auth.py"):
            self._workspace.authenticate = authenticate_function(self._root)
        for reference in toml.middleware:
            with self._reporting(None):
                self._load_middleware(reference)
        if not self._problems:
            self._check_offered()
        for step in self._steps():
            try:
                step.signature.check(stores_input=False)
            except OutlastError as error:
                self._problems.append(f"{self._definition(step)}: {error}")
        if self._problems:
            raise OutlastError("workspace_invalid", "\n".join(dict.fromkeys(self._problems)))
        self._workspace.files += self._sources()

    def _sources(self) -> Iterator[Path]:
        """The modules that have been imported, and the folders of skills."""
        workspace, modules = self._workspace, own_modules(self._root).values()
        yield from (Path(file) for each in modules if (file := getattr(each, "__file__", None)))
        blueprints = [each for each in workspace.workflows.values() if isinstance(each, Blueprint)]
        skills = [role.skills for agent in workspace.agents.values() for role in agent.roles]
        skills += [[*step.skills] for each in blueprints for step in each.agent_specs.values()]
        yield from (skill.folder for some in skills for skill in some)

    def _load_middleware(self, reference: str) -> None:
        module, _, name = reference.partition(":")
        if (found := getattr(self._import(module), name, None)) is None:
            raise _Misplaced(f"{FILE}: there is no middleware {reference!r}. Write MODULE:NAME.")
        layers = found if isinstance(found, list | tuple) else [found]
        self._workspace.middleware += checked_middleware(layers)

    def _check_offered(self) -> None:
        workspace, auth = self._workspace, self._workspace.toml.auth
        unknown = [("agent", name) for name in auth.agents or () if name not in workspace.agents]
        unknown += [
            ("workflow", name)
            for name in auth.workflows
            if name not in workspace.workflows or name in SYSTEM_WORKFLOWS
        ]
        self._problems += (f"{FILE}: [auth] lists {n!r}, which is no {k} here." for k, n in unknown)
        for agent in workspace.agents.values():
            for tool in (tool for role in agent.roles for tool in role.tools.values()):
                if isinstance(tool, AgentTool) and tool.name not in workspace.agents:
                    problem = f"The {agent.label} has the subagent {tool.name!r}"
                    self._problems.append(f"{problem}, which is no agent here.")
        for entry in workspace.toml.notify:
            absent = {*entry.agent} - {*workspace.agents} | {*entry.workflow} - {
                *workspace.workflows
            }
            self._problems += (
                f"{FILE}: [[notify]] names {n!r}, which is not here." for n in absent
            )

    def _steps(self) -> list[Step[..., Any]]:
        values = (
            value for module in own_modules(self._root).values() for value in vars(module).values()
        )
        return list(dict.fromkeys(value for value in values if type(value) is Step))

    def _load_workflows(self, entry: WorkflowEntry, *, scanned: bool) -> None:
        if entry.name in SYSTEM_WORKFLOWS and not scanned:
            if "internal" in entry.model_fields_set and not entry.internal:
                self._workspace.internal.discard(("workflow", entry.name))
            return
        module = self._import(entry.module or f"workflows/{entry.name}.py")
        found = [value for value in vars(module).values() if isinstance(value, Workflow)]
        own = list(dict.fromkeys(flow for flow in found if flow.__module__ == module.__name__))
        main = next((flow for flow in found if flow.name == entry.name), None)
        if isinstance(exported := getattr(module, "blueprint", None), Blueprint):
            main, self._workspace.sources[exported] = exported, Path(module.__file__ or "")
        if not scanned:
            main = getattr(module, entry.export, None) if entry.export else main
        if not isinstance(main, Workflow):
            where = self._definition(own[0]) if own else self._at(module.__file__, 1)
            has = ", ".join(repr(flow.name) for flow in own) or "none"
            remedy = "Rename one to match, or begin a helper file's name with '_'."
            raise _Misplaced(
                f"{where}: there is no @workflow {entry.export or entry.name!r} here (it has "
                f"{has}). {remedy if scanned else f'Correct its entry in {FILE}.'}"
            )
        if not scanned:
            if main in self._workspace.workflows.values():
                raise _Misplaced(f"{FILE}: the workflow '{main.name}' is listed twice.")
            main.name = checked_name("a workflow", entry.name)
        for workflow in dict.fromkeys([main, *own] if scanned else [main]):
            self._add_workflow(workflow)
        if entry.internal:
            self._workspace.internal.add(("workflow", entry.name))

    def _enable(self, name: str, entry: BlueprintEntry) -> None:
        if entry.installed:
            self._add_workflow(packaging.installed(name))
        if not isinstance(self._workspace.workflows.get(name), Blueprint) and not self._problems:
            raise UsageError(
                f"there is no blueprint '{name}'. For a package's, add installed = true."
            )
        if entry.project is not None and not (self._workspace.home / entry.project).is_dir():
            raise UsageError(f"the project of the blueprint '{name}' is no folder.")

    def _add_workflow(self, workflow: Workflow[..., Any]) -> None:
        first = self._workspace.workflows.setdefault(workflow.name, workflow)
        try:
            if first is not workflow:
                where = self._definition(first)
                raise UsageError(f"the workflow name '{workflow.name}' is taken by {where}.")
            required = workflow.signature.schema().get("required")
            workflow.signature.check()
            if workflow.cron and required:
                raise UsageError(f"cron passes no arguments, so give '{required[0]}' a default.")
        except OutlastError as error:
            raise _Misplaced(f"{self._definition(workflow)}: {error}") from None

    def _load_agent(self, entry: AgentEntry) -> None:
        folder = entry.dir or f"agents/{entry.name}"
        module = self._import(f"{folder}/agent.py")
        agent = getattr(module, "agent", None)
        lines = inspect.getsource(module).splitlines() if isinstance(agent, Agent) else []
        line = next((n for n, text in enumerate(lines, 1) if text.startswith("agent")), 1)
        where = self._at(module.__file__, line)
        if not isinstance(agent, Agent):
            raise _Misplaced(
                f'{where}: add `agent = Agent(name="{entry.name}", ...)` to this file.'
            )
        if agent.name != entry.name:
            source = f"its entry in {FILE}" if entry.dir else "its folder"
            raise _Misplaced(
                f"{where}: the agent is named '{agent.name}', but {source} is '{entry.name}'. "
                "Make them the same."
            )
        if agent.name in self._workspace.agents:
            raise _Misplaced(f"{FILE}: the agent '{agent.name}' is listed twice.")
        for tool in [tool for role in agent.roles for tool in role.tools.values()]:
            self._add_tool(tool)
        try:
            agent.bindings.require_in(self._workspace.toml)
        except OutlastError as error:
            raise _Misplaced(f"{where}: {error}") from None
        self._workspace.agents[agent.name] = agent
        self._workspace.digests[agent.name] = digest_of(self._root / folder)
        files = self._visible(f"{glob.escape(folder)}/prompts/*.md")
        self._workspace.files += files
        self._workspace.prompts[agent.name] = {file.stem: self._prompt(file) for file in files}
        self._check_instructions(agent, self._root / folder, where)
        if entry.internal:
            self._workspace.internal.add(("agent", agent.name))

    def _check_instructions(self, agent: Agent, folder: Path, where: str) -> None:
        texts, keys = (
            self._workspace.prompt_files(agent.name),
            {role.prompt_key for role in agent.roles},
        )
        for role in agent.roles:
            key, file = role.prompt_key, folder / "prompts" / f"{role.prompt_key}.md"
            if problem := undeclared(agent.name, key, texts.get(key, ""), role.prompt_variables):
                raise _Misplaced(f"{self._at(file, 1) if file.exists() else where}: {problem}")
            takes_any = role is agent and not agent.on_message and not agent.needs_instruction
            if key not in texts and (
                stray := misnamed_file(folder, key, keys, takes_any=takes_any)
            ):
                raise _Misplaced(
                    f"{self._at(stray, 1)}: the {role.label} would not get this as its "
                    "instruction. "
                    f"Name it prompts/{key}.md or, if it is something else, add that file, which "
                    "may be empty."
                )

    def _add_tool(self, tool: AnyTool) -> None:
        if isinstance(tool, WorkflowTool):
            if tool.workflow.name not in self._workspace.workflows:
                self._workspace.internal.add(("workflow", tool.workflow.name))
            self._add_workflow(tool.workflow)
        elif isinstance(tool, Tool):
            try:
                tool.signature.check()
            except OutlastError as error:
                raise _Misplaced(f"{self._definition(tool)}: {error}") from None

    def _prompt(self, path: Path) -> str:
        if path.stat().st_size > MAX_PROMPT_BYTES:
            raise _Misplaced(f"{self._at(path, 1)}: a prompt may have 1 MiB at most.")
        try:
            return path.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError:
            raise _Misplaced(f"{self._at(path, 1)}: it is not UTF-8. Save it as that.") from None

    def _import(self, module: str) -> ModuleType:
        """Import a module by its dotted name, or by its path from the workspace's root."""
        if module.endswith(".py") or "/" in module:
            path = Path(module).with_suffix(".py")
            if path.is_absolute() or ".." in path.parts or not (self._root / path).is_file():
                raise _Misplaced(f"{path}: the workspace has no such file.")
            module = ".".join(path.with_suffix("").parts)
        return importlib.import_module(module)

    def _visible(self, pattern: str) -> list[Path]:
        return sorted(p for p in self._root.glob(pattern) if not p.name.startswith(("_", ".")))

    @contextlib.contextmanager
    def _reporting(self, file: Path | None) -> Iterator[None]:
        try:
            yield
        except _Misplaced as problem:
            self._problems.append(str(problem))
        except SyntaxError as error:
            where = self._at(error.filename or file, error.lineno or 1)
            self._problems.append(f"{where}: SyntaxError: {error.msg}")
        except (Exception, SystemExit) as error:
            frames = [
                frame
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename.startswith(str(self._root))
                and "site-packages" not in frame.filename
            ]
            where = self._at(file, 1) if file else FILE
            where = self._at(frames[-1].filename, frames[-1].lineno or 1) if frames else where
            kind = "" if isinstance(error, OutlastError) else f"{type(error).__name__}: "
            self._problems.append(f"{where}: {kind}{error}")

    def _definition(self, decorated: Any) -> str:
        code = inspect.unwrap(decorated).__code__
        return self._at(code.co_filename, code.co_firstlineno)

    def _at(self, file: str | Path | None, line: int) -> str:
        path = Path(file or "")
        return f"{path.relative_to(self._root) if path.is_relative_to(self._root) else path}:{line}"
