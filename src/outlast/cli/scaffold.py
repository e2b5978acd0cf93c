"""`outlast init` and `outlast add`: files to start from."""

import json
import keyword
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Annotated, Literal

import typer

from outlast.cli.output import say
from outlast.core.errors import UsageError
from outlast.core.extras import requirement
from outlast.core.ids import checked_name
from outlast.services.workspace_file import require_workspace

TEMPLATES = Path(__file__).with_name("templates")


def init(
    directory: Annotated[Path, typer.Argument(help="A folder, which need not exist.")],
    template: Annotated[
        Literal["chat", "approval", "tenants"] | None,
        typer.Option(
            help="A chat agent, a workflow with an approval, or a FastAPI app with tenants. By "
            "default, the first two."
        ),
    ] = None,
) -> None:
    """Make a workspace, with its tests."""
    parts = {
        "chat": _agent("assistant") | _rendered({"tests/test_assistant.py": "test_agent.py"}),
        "approval": _workflow("announce")
        | _rendered({"tests/test_announce.py": "test_workflow.py"}),
        "tenants": _rendered(_TENANTS),
    }
    chosen = parts[template] if template else parts["chat"] | parts["approval"]
    _write(directory, chosen | _rendered({name: name for name in ("outlast.toml", "pytest.ini")}))
    about = {
        "name": re.sub(r"[^a-z0-9]+", "-", directory.resolve().name.lower()).strip("-") or "app",
        "outlast": json.dumps(requirement()),
        "for_tests": json.dumps(requirement("testing")),
    }
    for name, text in _rendered(_IF_MISSING, **about).items():
        if not (directory / name).exists():
            _write(directory, {name: text})
    serving = (
        f"cd {directory} && uvicorn app:app"
        if template == "tenants"
        else f"outlast dev {directory}"
    )
    say(f"\nServe it with: {serving}")


def add(
    kind: Literal["agent", "workflow"],
    name: str,
    directory: Annotated[Path, typer.Option("--workspace", help="The workspace.")] = Path(),
) -> None:
    """Add an agent or a workflow to a workspace."""
    require_workspace(directory.resolve())
    if checked_name(f"a new {kind}", name).startswith("_"):
        raise UsageError("A name that begins with '_' marks a helper, which is not served.")
    defined = re.compile(rf"@workflow.*\s+async def {name}\(")
    for other in directory.glob("workflows/*.py") if kind == "workflow" else ():
        if other.stem != name and defined.search(other.read_text(errors="replace")):
            raise UsageError(f"{other} already defines a workflow named '{name}'.")
    _write(directory, _agent(name) if kind == "agent" else _workflow(name))


_IF_MISSING = {".env": "env", ".gitignore": "gitignore", "pyproject.toml": "pyproject.toml"}
_TENANTS = {
    "app.py": "tenants/app.py",
    "agents/assistant/agent.py": "tenants/agent.py",
    "agents/assistant/prompts/assistant.md": "prompt.md",
    "tests/test_app.py": "tenants/test_app.py",
}


def _agent(name: str) -> dict[str, str]:
    files = {f"agents/{name}/agent.py": "agent.py", f"agents/{name}/prompts/{name}.md": "prompt.md"}
    return _rendered(files, name=name)


def _workflow(name: str) -> dict[str, str]:
    taken = keyword.iskeyword(name) or name in ("publish", "request_approval", "step", "workflow")
    is_function = name.isidentifier() and not taken
    return _rendered(
        {f"workflows/{name}.py": "workflow.py"},
        function=name if is_function else "main",
        options="" if is_function else f'(name="{name}")',
    )


def _rendered(files: Mapping[str, str], **values: str) -> dict[str, str]:
    return {
        path: Template((TEMPLATES / f"{template}.tmpl").read_text("utf-8")).substitute(values)
        for path, template in files.items()
    }


def _write(directory: Path, files: Mapping[str, str]) -> None:
    if there := [name for name in files if (directory / name).exists()]:
        raise UsageError(f"{directory / there[0]} already exists. Nothing was written.")
    for name, text in files.items():
        try:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).touch(0o600 if name == ".env" else 0o666)
            (directory / name).write_text(text, "utf-8")
        except OSError as error:
            raise UsageError(f"{directory / name} cannot be written: {error.strerror}.") from None
        say(f"Created {directory / name}")
