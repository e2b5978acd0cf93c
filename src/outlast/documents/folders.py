"""The files of a folder, each with the id and the origin that its document gets."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from outlast.core.documents import MAX_FILES, Skipped, SourceFile, checked_document_id
from outlast.core.errors import OutlastError
from outlast.documents import formats

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Listing:
    prefix: str
    """How the origin of each file in the folder begins."""
    is_folder: bool
    files: list[SourceFile] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)
    """By origin."""

    def opened(self, file: SourceFile) -> BinaryIO:
        try:
            return self.paths[file.origin].open("rb")
        except OSError as error:
            raise _unreadable(file.id, error.strerror) from None


def listing(path: Path, *, root: Path | None, here: Path | None = None, whole: bool) -> Listing:
    """List a folder, or one file. Hidden files and Office's lock files are passed over.

    Args:
        root: The workspace. An origin inside it is relative, so that it can be deployed elsewhere.
        here: Ids are paths from this folder. By default they are paths from the workspace, or
            for a folder outside it, they begin with that folder's name.
        whole: Raise unless the whole folder can be listed. A sync would delete what it misses.
    """
    if whole and not path.is_dir():
        raise OutlastError("document_not_found", f"{path} is no folder, so nothing was changed.")
    top = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    here = here or (root if root and top.is_relative_to(root) else top.parent)
    found = Listing(_origin(top, root).rstrip("/") + "/", top.is_dir())
    for file, fault in _walk(top):
        id, origin = _spelled(file, here), _origin(file, root)
        if fault and whole and not file.is_symlink():
            raise _unreadable(id, f"{fault}, so nothing was changed")
        if len(found.files) == MAX_FILES:
            raise OutlastError("request_invalid", f"{path} has over {MAX_FILES:,} files.")
        found.paths[origin] = file
        found.files.append(_described(file, SourceFile(id=id, origin=origin), fault, found.skipped))
    return found


def refusal(id: str, size: int) -> Skipped | None:
    try:
        formats.admit(checked_document_id(id), size)
    except OutlastError as error:
        return Skipped(id=id, code=error.code, reason=error.message)
    return None


def _described(
    path: Path, file: SourceFile, fault: str | None, skipped: list[Skipped]
) -> SourceFile:
    try:
        if not fault and not path.is_file():
            fault = "it is no ordinary file" if path.exists() else "there is no such file"
        if not fault and (refused := refusal(file.id, (status := path.stat()).st_size)):
            skipped.append(refused)
        elif not fault:
            with path.open("rb") as content:
                sha256 = hashlib.file_digest(content, "sha256").hexdigest()
            changed_at = datetime.fromtimestamp(status.st_mtime, UTC)
            return file.model_copy(update={"sha256": sha256, "modified_at": changed_at})
    except OSError as error:
        fault = error.strerror
    if fault:
        reason = _unreadable(file.id, fault).message
        skipped.append(Skipped(id=file.id, code="document_unreadable", reason=reason))
    return file


def _walk(top: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file, and each folder that is not entered with the reason."""
    if not top.is_dir():
        yield top, None
        return
    errors: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for link in (Path(folder, name) for name in folders if Path(folder, name).is_symlink()):
            yield link, "it is a link to a folder. Ingest that folder by itself"
        yield from ((Path(folder, n), None) for n in sorted(names) if not n.startswith((".", "~$")))
    yield from ((Path(error.filename), error.strerror) for error in errors)


def _origin(path: Path, root: Path | None) -> str:
    is_inside = root and path.is_relative_to(root)
    return (
        f"workspace:/{_spelled(path, root)}".removesuffix(".")
        if is_inside
        else f"file:{_spelled(path, None)}"
    )


def _spelled(path: Path, start: Path | None) -> str:
    short = path.relative_to(start) if start and path.is_relative_to(start) else path
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], short.as_posix())


def _unreadable(id: str, cause: str | None) -> OutlastError:
    return OutlastError("document_unreadable", f"{id} cannot be read: {cause}.")
