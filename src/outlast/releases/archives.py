"""A release's files, as a ZIP archive that is named by their digest."""

import hashlib
import importlib.metadata
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import Field, ValidationError

from outlast.core.codec import Record
from outlast.core.errors import OutlastError, explain
from outlast.core.ids import digest

MANIFEST = ".release.json"
MAX_FILES = 10_000
MAX_BYTES = 16 * 2**20
"""Of all the files together, before they are compressed."""

_PART = re.compile(r"(?!\.\.?$)[^\x00-\x1f/\\:]{1,200}")


class Manifest(Record):
    """What is known of a release without loading it."""

    packages: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")], str] = {}
    """The distributions that its modules import, each with its version where it was made."""
    pinned: list[str] = []
    """The programs, each as `kind:name`, that say `on_change="pin"`."""
    agent_digests: dict[str, str] = {}
    """Of the agents' folders, of which the archive may have only a part."""

    def require_packages(self) -> None:
        if lacking := [f"{n}=={v}" for n, v in self.packages.items() if not version_here(n)]:
            problem = f"It needs packages that this machine lacks: {', '.join(lacking)}."
            raise OutlastError("release_invalid", problem)


def version_here(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def is_env_file(name: str) -> bool:
    name = name.lower()
    return name in (".env", ".envrc") or name.startswith(".env.") or name.endswith(".env")


@dataclass(frozen=True)
class Archive:
    files: Mapping[str, bytes]
    """By their paths in the workspace."""
    manifest: Manifest

    def __post_init__(self) -> None:
        require_small([len(data) for data in self.files.values()])
        folders = {str(folder) for path in self.files for folder in PurePosixPath(path).parents}
        for path in self.files:
            parts = path.split("/")
            is_plain = all(map(_PART.fullmatch, parts)) and len(path.encode()) <= 1_000
            if not is_plain or is_env_file(parts[-1]) or path in (MANIFEST, *folders & {path}):
                raise OutlastError("release_invalid", f"A release cannot hold {path!r:.200}.")

    @cached_property
    def digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(self.files[path]).hexdigest() for path in sorted(self.files)}

    @property
    def id(self) -> str:
        return digest(*self.digests, *self.digests.values())[:16]

    @classmethod
    def read(cls, data: bytes) -> Self:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                entries = [each for each in archive.infolist() if not each.is_dir()]
                # Reading never gives more bytes than an entry declares.
                require_small([each.file_size for each in entries], spare=2**20)
                files = {each.filename: archive.read(each) for each in entries}
            return cls(files, Manifest.model_validate_json(files.pop(MANIFEST, b"{}")))
        except ValidationError as error:
            problem = f"Its {MANIFEST} is invalid: {explain(error)}"
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            problem = f"It is no ZIP archive that can be read: {error}"
        raise OutlastError("release_invalid", problem)

    def zipped(self) -> bytes:
        with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
            for path, data in sorted(self._contents.items()):
                archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
        return written.getvalue()

    def unpack(self, under: Path) -> Path:
        """Return a folder with the files. It appears whole or not at all, and has no links."""
        if not (folder := under / self.id).exists():
            under.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(prefix=".", dir=under))
            try:
                for path, data in self._contents.items():
                    (partial / path).parent.mkdir(parents=True, exist_ok=True)
                    (partial / path).write_bytes(data)
                partial.rename(folder)
            except OSError as error:
                shutil.rmtree(partial, ignore_errors=True)
                if not folder.exists():  # Another process may have been quicker.
                    problem = f"It cannot be unpacked in {under}: {error.strerror}."
                    raise OutlastError("release_invalid", problem) from None
        return folder

    @property
    def _contents(self) -> dict[str, bytes]:
        return {**self.files, MANIFEST: self.manifest.model_dump_json().encode()}


def manifest_in(folder: Path) -> Manifest | None:
    """None unless the folder is an unpacked release. Its name is then the release's id."""
    file = folder / MANIFEST
    return Manifest.model_validate_json(file.read_bytes()) if file.exists() else None


def require_small(sizes: Collection[int], spare: int = 0) -> None:
    """`spare` is for the manifest."""
    if len(sizes) > MAX_FILES + bool(spare) or sum(sizes) > MAX_BYTES + spare:
        raise OutlastError(
            "release_invalid",
            f"A release may have {MAX_FILES:,} files and {MAX_BYTES // 2**20} MiB, and this has "
            f"{len(sizes):,} and {sum(sizes) / 2**20:,.1f}. Keep large files in storage.",
        )
