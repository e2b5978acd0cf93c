"""The reference pages that are generated from the code. `make docs` writes them."""

import ast
import inspect
import json
import typing
from collections.abc import Sized

import typer
import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from benchmarks import chart
from outlast import Runtime
from outlast.cli import app
from outlast.core.error_codes import CATALOGUE
from outlast.server import create_app
from outlast.services.environment import Environment
from outlast.services.workspace_file import WorkspaceFile
from tests.kit import ROOT


def errors():
    rows = [
        f"| `{code}` | {meaning.status} | {meaning.text}{' Transient.' * meaning.transient} |"
        for code, meaning in CATALOGUE.items()
    ]
    return "\n".join(
        [
            "# Error codes\n",
            "These are the `code` of an `OutlastError`, of an HTTP error and of a run's `error`.",
            "A transient one may pass by itself, so a step that raises it is retried.\n",
            "| Code | HTTP | Meaning |\n|---|---|---|",
            *rows,
            "",
        ]
    )


def _usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"
    flag = "/".join([parameter.opts[0], *parameter.secondary_opts])
    spelled = flag if parameter.is_flag else f"{flag} {parameter.name.upper()}"
    return spelled if parameter.required else f"[{spelled}]"


def _commands(command, words):
    if not (children := getattr(command, "commands", None)):
        usage = " ".join([*words, *map(_usage, command.params)])
        yield f"| `{usage}` | {' '.join(command.help.split())} |"
    for name, child in (children or {}).items():
        yield from _commands(child, [*words, name])


def cli():
    return "\n".join(
        [
            "# Commands\n",
            "Those that take a directory or `--workspace` work on that folder. The rest talk",
            "to the server at `OUTLAST_URL`.",
            "A failure exits with status 1, as does a run that fails, is blocked",
            "or is cancelled while a command follows it. A wrong option exits with 2.",
            "`--help` explains each option.\n",
            "| Command | What it does |\n|---|---|",
            *_commands(typer.main.get_command(app), ["outlast"]),
            "",
        ]
    )


def routes():
    paths, lines = create_app(Runtime(ROOT / "examples/support")).openapi()["paths"], {}
    for path, methods in paths.items():
        for method, route in methods.items():
            text = route.get("description", route["summary"].capitalize() + ".").split("\n\n")[0]
            row = f"| `{method.upper()} {path}` | {' '.join(text.split())} |"
            lines.setdefault(route.get("tags", ["the server"])[0], []).append(row)

    def section(tag, rows):
        return "\n".join(
            [f"## {tag.capitalize()}\n\n| Route | What it does |\n|---|---|", *rows, ""]
        )

    return "\n".join(
        [
            "# HTTP routes\n",
            "These are the API's routes. The server's `/openapi.json` has their parameters and",
            "bodies. [Keys and security](security.md) says who may use each, and",
            "[chat clients](chat.md) have routes of their own.\n",
            *(section(tag, rows) for tag, rows in lines.items()),
        ]
    )


def _keys(model, prefix=""):
    for name, field in model.model_fields.items():
        hint, key = field.annotation, prefix + name
        while parts := [part for part in typing.get_args(hint) if part is not type(None)]:
            key += {dict: ".NAME", list: "[]"}.get(typing.get_origin(hint), "")
            hint = parts[0 if typing.get_origin(hint) is typing.Annotated else -1]
        if isinstance(hint, type) and issubclass(hint, BaseModel):
            yield from _keys(hint, f"{key}.")
        else:
            yield f"| `{prefix}{name}` | {_default(field)} |"


def _default(field):
    if field.is_required():
        return "It is required"
    value = field.get_default(call_default_factory=True)
    is_empty = value is None or (isinstance(value, Sized) and not value)
    return "" if is_empty else f"`{json.dumps(to_jsonable_python(value))}`"


def _variables():
    """Variables that share a docstring share a row, and their defaults are where it points."""
    fields = []
    for node in ast.parse(inspect.getsource(Environment)).body[0].body[1:]:
        if isinstance(node, ast.AnnAssign) and node.target.id in Environment.model_fields:
            fields.append(Environment.model_fields[node.target.id])
        elif isinstance(node, ast.Expr):
            names = ", ".join(f"`{field.alias}`" for field in fields)
            default = _default(fields[0]) if len(fields) == 1 else ""
            yield f"| {names} | {default} | {' '.join(node.value.value.split())} |"
            fields = []
    assert not fields, f"{fields[0].alias} has no docstring"


def configuration():
    return "\n".join(
        [
            "# Configuration\n",
            "This page lists every setting. Times are in seconds, and a variable also takes a",
            "duration such as `5m`. Sizes are in bytes.\n",
            "## Variables\n",
            "They come from [the environment or `.env`](workspace.md#configuration).\n",
            "| Variable | Default | Meaning |\n|---|---|---|",
            *_variables(),
            "\n## outlast.toml\n",
            "[The workspace](workspace.md#outlasttoml) links to the page of each table.\n",
            "| Key | Default |\n|---|---|",
            *_keys(WorkspaceFile),
            "",
        ]
    )


def _pages_in(entries):
    for entry in entries:
        yield from [entry] if isinstance(entry, str) else _pages_in(*entry.values())


def llms():
    site = yaml.safe_load((ROOT / "mkdocs.yml").read_text())
    lines = [f"# {site['site_name']}\n\n> {site['site_description']}."]
    for section in site["nav"]:
        lines.append(f"\n## {next(iter(section))}\n")
        for page in _pages_in(*section.values()):
            title = (ROOT / "docs" / page).read_text().partition("\n")[0].removeprefix("# ")
            lines.append(f"- [{title}]({page})")
    return "\n".join([*lines, ""])


PAGES = {
    ROOT / "docs/routes.md": routes,
    ROOT / "docs/configuration.md": configuration,
    ROOT / "docs/errors.md": errors,
    ROOT / "docs/cli.md": cli,
    ROOT / "docs/benchmarks.svg": chart.svg,
    ROOT / "docs/llms.txt": llms,
}

if __name__ == "__main__":
    for path, make in PAGES.items():
        path.write_text(make())
