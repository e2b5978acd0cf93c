"""Building a blueprint as a wheel, and loading an installed blueprint."""

import ast
import base64
import hashlib
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path

from pydantic import BaseModel, ValidationError

from outlast.blueprints.topology import Blueprint
from outlast.core.errors import OutlastError, UsageError, explain

PROTOCOL = 1
"""The version of a wheel's exports, and of the API that its code was written against."""
GROUP = "outlast.blueprints"

_EXPORTS = """\
from .{module} import blueprint

codes = blueprint.codes
agent_specs = blueprint.agent_specs
"""


class _Versioned(BaseModel, strict=True):
    protocol: int


class _Manifest(_Versioned):
    """A wheel's `blueprint.json`."""

    name: str
    version: str
    codes: list[str]
    agent_specs: list[str]

    @classmethod
    def of(cls, blueprint: Blueprint, version: str) -> "_Manifest":
        steps = {"codes": [*blueprint.codes], "agent_specs": [*blueprint.agent_specs]}
        return cls.model_validate(
            {"protocol": PROTOCOL, "name": blueprint.name, "version": version, **steps}
        )


def build(
    blueprint: Blueprint,
    source: Path,
    version: str,
    requires: Sequence[str],
    include: Sequence[Path],
    into: Path,
) -> Path:
    """Write a wheel with the blueprint, the modules that it imports relatively, and its skills."""
    if not re.fullmatch(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)?", version) or not all(
        map(str.isprintable, requires)
    ):
        raise UsageError(
            f"{version!r} is no version such as 1.2.0, or a requirement is not one line."
        )
    if not source.stem.isidentifier():
        raise UsageError(f"{source.name} cannot be a package's module. Rename it, without '-'.")
    package = f"outlast_blueprint_{blueprint.name.lower().replace('-', '_')}"
    own = {*_modules(source, source.parent, set()), *_assets(blueprint, source.parent)}
    for file in (path.resolve() for path in include):
        if not (file.is_file() and file.is_relative_to(source.parent)):
            raise UsageError(f"{file} cannot be included. It must be a file under {source.parent}.")
        own.add(file)
    files = {
        f"{package}/{f.relative_to(source.parent).as_posix()}": f.read_bytes() for f in sorted(own)
    }
    about = f"{package}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {r}\n" for r in requires)
    texts = {
        f"{package}/__init__.py": _EXPORTS.format(module=source.stem),
        f"{about}/blueprint.json": _Manifest.of(blueprint, version).model_dump_json(indent=2),
        f"{about}/entry_points.txt": f"[{GROUP}]\n{blueprint.name} = {package}\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n{needs}",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nGenerator: outlast\nRoot-Is-Purelib: true\n"
        "Tag: py3-none-any\n",
    }
    files |= {name: text.encode() for name, text in texts.items()}
    record = [f"{name},sha256={_hash(data)},{len(data)}" for name, data in files.items()]
    files[f"{about}/RECORD"] = "\n".join([*record, f"{about}/RECORD,,\n"]).encode()
    _require_importable(package, files)
    into.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel := into / f"{package}-{version}-py3-none-any.whl", "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return wheel


def _require_importable(package: str, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        command = [sys.executable, "-c", f"import {package}"]
        tried = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if tried.returncode:
        cause = tried.stderr.strip().rpartition("\n")[2].replace(f"{folder}/{package}/", "")
        raise UsageError(f"The wheel would not import ({cause}). Add its files with --include.")


def _modules(file: Path, folder: Path, seen: set[Path]) -> set[Path]:
    seen.add(file)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, names = getattr(node, "level", 0), [alias.name for alias in node.names]
        module = getattr(node, "module", None) or ""
        base = file.parents[level - 1] if level else folder.parent
        wanted = (
            [module, *(f"{module}.{n}" for n in names)]
            if isinstance(node, ast.ImportFrom)
            else names
        )
        for found in (
            f for name in wanted for f in _files_of(base, name) if f not in seen or not level
        ):
            if not level or not found.is_relative_to(folder):
                raise UsageError(
                    f"{file.name}:{node.lineno} imports {found.name} of the workspace, which a "
                    "wheel would lack. Move it beside the blueprint, and import it relatively."
                )
            _modules(found, folder, seen)
    return seen


def _files_of(base: Path, dotted: str) -> Iterator[Path]:
    for part in filter(None, dotted.split(".")):
        base /= part
        yield from (
            file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()
        )


def _assets(blueprint: Blueprint, folder: Path) -> Iterator[Path]:
    for skill in (skill for step in blueprint.agent_specs.values() for skill in step.skills):
        if not skill.folder.is_relative_to(folder):
            raise UsageError(
                f"Move the skill '{skill.name}' under {folder}, so that a wheel can hold it."
            )
        hidden = (".", "__pycache__")
        inside = (file for file in skill.folder.rglob("*") if file.is_file())
        yield from (
            f for f in inside if not any(p.startswith(hidden) for p in f.relative_to(folder).parts)
        )


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def installed(name: str) -> Blueprint:
    """Load an installed blueprint. Its manifest is checked before any of its code runs."""
    entry = next(iter(entry_points(group=GROUP, name=name)), None)
    if entry is None or entry.dist is None:
        raise UsageError(f"No installed package has the blueprint '{name}'. Install its wheel.")
    rebuild = f"Rebuild it with this release's `outlast build {name}`."
    where = f"blueprint.json in the package {entry.dist.name}"
    try:
        text = entry.dist.read_text("blueprint.json")
        if text is None:
            raise UsageError(f"There is no {where}. {rebuild}")
        if (protocol := _Versioned.model_validate_json(text).protocol) != PROTOCOL:
            raise OutlastError(
                "blueprint_protocol_unsupported",
                f"The blueprint '{name}' was built for protocol {protocol}, and this release "
                f"speaks {PROTOCOL}. {rebuild}",
            )
        manifest = _Manifest.model_validate_json(text)
    except (ValidationError, UnicodeDecodeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else "it is not UTF-8"
        raise UsageError(f"The {where} is invalid: {cause}. {rebuild}") from None
    if manifest.name != name:
        raise UsageError(f"The {where} is for {manifest.name!r:.100}, and not '{name}'. {rebuild}")
    blueprint = getattr(entry.load(), "blueprint", None)
    if not isinstance(blueprint, Blueprint) or manifest != _Manifest.of(
        blueprint, manifest.version
    ):
        raise UsageError(f"The {where} does not describe the package's blueprint. {rebuild}")
    return blueprint
