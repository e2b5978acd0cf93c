"""Finding the files of a loaded workspace that its release must hold."""

import ast
import functools
import glob
import importlib.metadata
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from outlast.core.errors import OutlastError
from outlast.releases.archives import Archive, Manifest, is_env_file, require_small
from outlast.runtime.workspace import Workspace
from outlast.services.conventions import EVALS, MIGRATIONS
from outlast.services.workspace_file import FILE

_BY_CONVENTION = (
    FILE,
    "auth.py",
    "config.py",
    "tables.py",
    f"{EVALS}/scorers.py",
    f"{MIGRATIONS}/*.py",
)


def pack(workspace: Workspace, data_dir: Path) -> Archive:
    root, data_dir = workspace.root, data_dir.resolve()
    named = [found for pattern in _BY_CONVENTION for found in root.glob(pattern)]
    for pattern in workspace.toml.include:
        if not (found := _matches(root, pattern)):
            raise OutlastError("release_invalid", f"{FILE} includes {pattern!r}, which is no file.")
        named += found
    files = {file for place in (*workspace.files, *named) for file in _files_in(place)}
    imported = _follow_imports(root, files)
    files = {
        file
        for file in files
        if file.is_relative_to(root)
        and not any(is_env_file(each.name) for each in (file, file.resolve()))
        and not _is_data(file.resolve(), data_dir, root)
    }
    require_small([file.stat().st_size for file in files])
    contents = {file.relative_to(root).as_posix(): file.read_bytes() for file in files}
    policies = {f"workflow:{name}": each.policy for name, each in workspace.workflows.items()}
    policies |= {f"agent:{name}": each.policy for name, each in workspace.agents.items()}
    pinned = [program for program, policy in policies.items() if policy.on_change == "pin"]
    manifest = Manifest(
        packages=_packages(imported), pinned=pinned, agent_digests=workspace.digests
    )
    return Archive({FILE: b"", **contents}, manifest)


def _matches(root: Path, pattern: str) -> list[Path]:
    """As in a shell, a wildcard matches no hidden name."""
    return [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207


def _is_data(file: Path, data_dir: Path, root: Path) -> bool:
    """If the workspace is inside its data folder, only what Outlast keeps there is data."""
    if not root.is_relative_to(data_dir):
        return file.is_relative_to(data_dir) or ".outlast" in file.parts[len(root.parts) :]
    first = file.relative_to(data_dir).parts[0] if file.is_relative_to(data_dir) else ""
    return first.startswith(("outlast.db", "app.db", "secret.key", "objects", "sandboxes"))


def _files_in(place: Path) -> Iterator[Path]:
    """Hidden files are taken only if they are named."""
    if place.is_file():
        yield place
    for folder, folders, names in os.walk(place):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, files)


def _follow_imports(root: Path, files: set[Path]) -> set[str]:
    """Add the modules that are imported only inside a function. Return the outside ones needed."""
    outside, unread = set[str](), [file for file in files if file.suffix == ".py"]
    while unread:
        for folder, dotted, is_needed in _imports_of(unread.pop(), root):
            own = [*_modules_of(folder, dotted)]
            if not own and is_needed and not (folder / dotted.partition(".")[0]).is_dir():
                outside.add(dotted.partition(".")[0])
            unread += [file for file in own if file not in files]
            files.update(own)
    return outside


def _imports_of(file: Path, root: Path) -> Iterator[tuple[Path, str, bool]]:
    """Each with the folder that it begins in. One in a `try` or an `if` may not be needed."""
    try:
        nodes: list[tuple[ast.AST, bool]] = [(ast.parse(file.read_bytes()), True)]
    except (SyntaxError, ValueError):  # A skill may have a script or a template of any kind.
        return
    is_module = not any((folder / "SKILL.md").exists() for folder in file.parents)
    while nodes:
        node, is_needed = nodes.pop()
        if isinstance(node, ast.Import):
            yield from ((root, alias.name, is_needed and is_module) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            folder = file.parents[min(node.level, len(file.parents)) - 1] if node.level else root
            is_outside = is_needed and is_module and not node.level
            yield from ((folder, f"{node.module or ''}.{a.name}", is_outside) for a in node.names)
        is_certain = is_needed and not isinstance(node, ast.Try | ast.If)
        nodes += ((child, is_certain) for child in ast.iter_child_nodes(node))


def _modules_of(folder: Path, dotted: str) -> Iterator[Path]:
    for part in filter(None, dotted.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder / "__init__.py", folder.with_suffix(".py")))


def _packages(imported: set[str]) -> dict[str, str]:
    modules = imported - sys.stdlib_module_names - {"outlast"}
    names = {name for module in modules if (name := _distribution_of(module))}
    return {name: importlib.metadata.version(name) for name in sorted(names)}


def _distribution_of(module: str) -> str | None:
    """Most are named like their module, which spares reading the file lists of all the others."""
    for namesake in importlib.metadata.distributions(name=module):
        if {f"{module}/__init__.py", f"{module}.py"} & {*map(str, namesake.files or ())}:
            return namesake.name
    # Several distributions may share a name, such as `google`. Nothing says which one is meant.
    return found[0] if len(found := _distributions().get(module, [])) == 1 else None


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    found = importlib.metadata.packages_distributions()
    return {module: sorted({*names}) for module, names in found.items()}
