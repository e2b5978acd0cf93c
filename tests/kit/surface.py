"""What the manual shows: Python names, commands and routes. `make promise` records it."""

import asyncio
import functools
import importlib
import inspect
import json
import pkgutil
import re
import tempfile
from pathlib import Path

import typer

import outlast
from outlast import Runtime
from outlast.cli import app
from outlast.server import create_app
from tests.kit import ROOT, write

FILE = ROOT / "tests/promises/api.json"
MODULES = ("", ".agents", ".blueprints", ".connect", ".host", ".models", ".server", ".testing")
MODULES += (".client", ".flow", ".webhooks")
_WIRING = (
    "needs_keys chat authenticator tasks monitor daily_usage workspace platform model engine "
    "require_ready identity_providers "
    "describe_models"
)
ONLY_GIVEN = ("Context",)
"""Classes that a program is given, and never makes."""
INTERNAL = {
    "Runtime": _WIRING,
    "Agent": "briefs built_in files has_tool reached require_gated roles",
    "Subagent": "files require_gated",
    "Bindings": "require_in",
    "AnyTool": "access check connections described has_sandbox is_late limits perform preview "
    "require revise spec way works_in_plan_mode",
    "AgentStep": "all_tools",
    "Blueprint": "kind prepare stamp validate",
    "Stage": "by_name",
    "Webhook": "handshake verify",
    "Secret": "refusal",
    "Approval": "of",
    "Service": "platform owner owners capability",
    "Connections": "authorization_page authorized awaited_from",
    "ScriptedModel": "reply window",
    "Wait": "exact is_open",
    "Run": "exact_output",
    "Message": "text_with_file_names",
}
"""By class: what the layers use among themselves, and no page of the docs tells of."""
NEEDED = {"feed", "finished", "import_", "transient", "verify", "to_json", "parameters"}
"""Attributes that a program needs, although no page shows them."""
HANDED_OUT = {
    "outlast.ambient.ai.chat.completions": "Completions",
    "outlast.ambient.ai.embeddings": "Embeddings",
    "outlast.ambient.ai.images": "Images",
    "outlast.ambient.ai.models": "Models",
    "outlast.ambient.storage.bucket()": "Bucket",
    "outlast.ambient.sandboxes()": "Pool",
    "outlast.ambient.sandboxes().sandbox": "Sandbox",
}
"""Classes that are not exported, though a program calls their methods."""


def shape(positional=(), named=(), required=()):
    parts = {"positional": [*positional], "named": sorted(named), "required": sorted(required)}
    return {name: part for name, part in parts.items() if part}


def breaks(promised, present):
    for name, old in promised.items():
        if (new := present.get(name)) is None:
            yield f"{name} is gone"
            continue
        if new.get("positional", [])[: len(before := old.get("positional", []))] != before:
            yield f"{name} no longer takes {before} in that order"
        for lost in {*old.get("named", [])} - {*new.get("named", [])}:
            yield f"{name} no longer takes {lost}"
        for demanded in {*new.get("required", [])} - {*old.get("required", [])}:
            yield f"{name} now requires {demanded}"


def _called(function):
    if fields := getattr(function, "__pydantic_fields__", None):  # Its signature is built lazily.
        fields = {name: field for name, field in fields.items() if not name.startswith("exact")}
        return shape((), fields, [name for name, field in fields.items() if field.is_required()])
    try:
        given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    except (TypeError, ValueError):
        return {}
    given = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return shape(
        [p.name for p in given if p.kind != p.KEYWORD_ONLY],
        [p.name for p in given if p.kind != p.POSITIONAL_ONLY],
        [p.name for p in given if p.default is p.empty],
    )


def _is_ours(thing):
    return inspect.isclass(thing) and thing.__module__.startswith("outlast.")


def _members(name, kind, listed, depth=0):
    """With those of the objects that hang on it, as `runtime.runs` and `ambient.rag` do."""
    members, hidden = {}, " ".join(INTERNAL.get(base.__name__, "") for base in kind.__mro__).split()
    for base in filter(_is_ours, reversed(kind.__mro__)):
        if base not in listed:  # Under an earlier name, or as an exported base class.
            members |= vars(base) | inspect.get_annotations(base)
    listed.add(kind)
    for member, value in members.items():
        if member.startswith(("_", "model_")) or member in hidden:
            continue
        getter = getattr(value, "fget", None) or getattr(value, "func", None)
        held = getattr(getter, "__annotations__", {}).get("return", value)
        if isinstance(held, str) and name == "outlast.ambient":  # It is imported when it is used.
            held = _service(held)
        yield f"{name}.{member}", _called(value) if inspect.isfunction(value) else {}
        if depth == 0 and _is_ours(held) and name in ("outlast.Runtime", "outlast.ambient"):
            yield from _members(f"{name}.{member}", held, listed, 1)


def _service(name):
    kinds = (getattr(module, name, None) for module in _service_modules())
    return next((kind for kind in kinds if _is_ours(kind)), None)


@functools.cache
def _service_modules():
    found = pkgutil.walk_packages(outlast.__path__, "outlast.")
    wanted = (
        "outlast.ambient_client",
        "outlast.services",
        "outlast.rag.service",
        "outlast.sandboxes",
    )
    names = [m.name for m in found if m.name.startswith(wanted) and "migrations" not in m.name]
    return [importlib.import_module(name) for name in names]


def _python():
    listed = set()
    for module in (importlib.import_module(f"outlast{name}") for name in MODULES):
        for export in sorted(module.__all__, key=lambda n: _depth(getattr(module, n))):
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            is_called = inspect.isfunction(value) or (_is_ours(value) and export not in ONLY_GIVEN)
            yield name, _called(value) if is_called else {}
            if _is_ours(kind := value if inspect.isclass(value) else type(value)):
                yield from _members(name, kind, listed)
    for name, kind in HANDED_OUT.items():
        yield from _members(name, _service(kind), listed)


def _depth(value):
    return len(getattr(value, "__mro__", ()))


def _commands(command, name):
    arguments = [p.name for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p.name not in arguments]
    flags = [flag for p in options for flag in (*p.opts, *p.secondary_opts)]
    yield name, shape(arguments, flags, [p.name for p in command.params if p.required])
    for word, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{name} {word}")


async def _routes():
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(write(Path(folder), {"outlast.toml": ""})) as runtime:
            paths = create_app(runtime).openapi()["paths"]
    found = {}
    for path, methods in paths.items():
        for method, operation in methods.items():
            given = {p["name"]: p["required"] for p in operation.get("parameters", [])}
            content = operation.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("schema", {})
            given |= {name: name in body.get("required", []) for name in body.get("properties", {})}
            found[f"{method.upper()} {path}"] = shape((), given, filter(given.get, given))
    return found


def present():
    commands = _commands(typer.main.get_command(app), "outlast")
    return {**dict(_python()), **dict(commands), **asyncio.run(_routes())}


def promise(everything, earlier):
    """Exports, commands, routes, and the attributes and methods that the manual shows."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    manual = "".join(page.read_text() for page in pages if page.stem != "architecture")
    shown = set(re.findall(r"(?:[`.]|def )(\w+)", manual)) | NEEDED
    exports = {f"outlast{name}" for name in MODULES}

    def is_promised(name):
        owner, _, last = name.rpartition(".")
        is_python = name.startswith("outlast.")
        return name in earlier or not is_python or owner in exports or last in shown

    return {name: entry for name, entry in everything.items() if is_promised(name)}


if __name__ == "__main__":
    earlier, everything = json.loads(FILE.read_text()), present()
    if broken := [*breaks(earlier, everything)]:
        raise SystemExit("\n".join(broken))
    now = promise(everything, earlier)
    rows = (f"{json.dumps(name)}: {json.dumps(now[name])}" for name in sorted(now))
    FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
