"""Saved states of a project folder. They are kept in the data folder, not in the project's git."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from filelock import FileLock

from outlast.core.checkpoints import Changes, Checkpoint, Restoration
from outlast.core.codec import Record, dumps, loads
from outlast.core.errors import OutlastError
from outlast.core.ids import digest, new_id
from outlast.projects.folder import MAX_HOSTED_FILES, ProjectFolder, is_within
from outlast.services.disk import replace_file

MAX_FILE_BYTES = 50 * 2**20
KEPT = 100


class _File(Record):
    blob: str
    """The hash of the file's content or, for a link, of its target."""
    mode: int | None
    """The permission bits, or None for a link."""


class _Manifest(Record):
    """The list of the files in one checkpoint. This is a stored format."""

    about: Checkpoint
    files: dict[str, _File]
    left_alone: list[str]
    """The paths that were ignored or too large. They existed, so a restore must not remove them."""


class Checkpoints:
    def __init__(self, data_dir: Path, folder: Path) -> None:
        self._project, self._data_dir = ProjectFolder(folder), data_dir
        self._root = self._project.root
        self._home = data_dir / "checkpoints" / digest(self._root)[:24]

    def every(self) -> list[Checkpoint]:
        """List the checkpoints, the newest first."""
        with self._locked():
            return [manifest.about for manifest in self._manifests()]

    def create(self, label: str, id: str | None = None) -> Checkpoint | None:
        """Save the folder as a checkpoint. Returns None if a checkpoint with this id exists."""
        with self._locked():
            if id and (self._home / f"{id}.json").exists():
                return None
            about = self._save(self._survey(label, id))
            self._prune()
            return about

    def restore(self, id: str, *, dry_run: bool = False) -> Restoration:
        with self._locked():
            then, now = self._load(id), self._survey(f"Before restoring {id}")
            changes = self._between(now, then)
            if dry_run:
                return Restoration(checkpoint=then.about, changes=changes)
            safety = self._save(now)
            try:
                for path in changes.removed:
                    self._remove(path)
                for path in changes.written:
                    self._write(path, then.files[path])
            except OSError as error:
                problem = f"The restore stopped at {path!r}: {error.strerror}."
                raise OutlastError(
                    "project_invalid", f"{problem} To undo it, restore {safety.id}."
                ) from None
            return Restoration(checkpoint=then.about, changes=changes, safety=safety)

    def spare(self, paths: Iterable[Path]) -> None:
        """Exclude paths from every checkpoint and restore, such as a database in the project."""
        with self._locked():
            spared = {*self._spared(), *map(str, paths)}
            replace_file(self._home / "spared", dumps(sorted(spared)).encode())

    def _spared(self) -> list[str]:
        file = self._home / "spared"
        return list(loads(file.read_bytes())) if file.exists() else []

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._home / "blobs").mkdir(exist_ok=True)
            with FileLock(self._home / "lock"):
                yield
        except OSError as error:
            problem = f"{error.filename} cannot be saved or restored: {error.strerror}."
            raise OutlastError("project_invalid", problem) from None

    def _survey(self, label: str, id: str | None = None) -> _Manifest:
        root, listed = self._root, self._project.files(MAX_HOSTED_FILES)
        ours = (Path(path).resolve() for path in (str(self._data_dir), *self._spared()))
        alone = {path.relative_to(root).as_posix() for path in ours if path.is_relative_to(root)}
        alone |= {*self._project.ignored(), *(f.path for f in listed if f.size > MAX_FILE_BYTES)}
        files = {}
        for path in (file.path for file in listed if not is_within(file.path, alone)):
            if (content := self._content(path)) is not None:
                mode = None if (root / path).is_symlink() else (root / path).stat().st_mode & 0o777
                files[path] = _File(blob=hashlib.sha256(content).hexdigest(), mode=mode)
        about = Checkpoint(
            id=id or new_id("ckpt"), label=label, created_at=datetime.now(UTC), files=len(files)
        )
        return _Manifest(about=about, files=files, left_alone=sorted(alone))

    def _between(self, now: _Manifest, then: _Manifest) -> Changes:
        alone = {*now.left_alone, *then.left_alone}
        removed = {path for path in now.files.keys() - then.files if not is_within(path, alone)}
        differing = [path for path, file in then.files.items() if now.files.get(path) != file]
        skipped = {
            path
            for path in differing
            if is_within(path, alone) or (path not in now.files and self._is_blocked(path, removed))
        }
        return Changes(
            written=sorted({*differing} - skipped), removed=sorted(removed), skipped=sorted(skipped)
        )

    def _is_blocked(self, path: str, removed: set[str]) -> bool:
        """Whether a file that the restore must keep is in the way of writing this path."""
        above = [self._root / up for up in reversed(PurePosixPath(path).parents[:-1])]
        for place in (*above, self._root / path):
            if place.is_symlink() or place.is_file():
                return place.relative_to(self._root).as_posix() not in removed
        below = (f for f in (self._root / path).rglob("*") if f.is_symlink() or not f.is_dir())
        return any(file.relative_to(self._root).as_posix() not in removed for file in below)

    def _content(self, path: str) -> bytes | None:
        if (file := self._root / path).is_symlink():
            return os.fsencode(file.readlink())
        return file.read_bytes() if file.is_file() else None

    def _save(self, manifest: _Manifest) -> Checkpoint:
        for path, file in manifest.files.items():
            if not (blob := self._home / "blobs" / file.blob).exists():
                content = self._content(path) or b""
                if hashlib.sha256(content).hexdigest() != file.blob:
                    problem = f"{path!r} changed while the project was being saved. Try again."
                    raise OutlastError("project_invalid", problem)
                replace_file(blob, content)
        replace_file(self._home / f"{manifest.about.id}.json", dumps(manifest).encode())
        return manifest.about

    def _manifests(self) -> list[_Manifest]:
        found = (self._load(file.stem) for file in self._home.glob("*.json"))
        return sorted(found, key=lambda manifest: manifest.about.created_at, reverse=True)

    def _load(self, id: str) -> _Manifest:
        if id not in (file.stem for file in self._home.glob("*.json")):
            problem = f"{self._root} has no checkpoint {id!r:.100}."
            raise OutlastError("checkpoint_not_found", f"{problem} See `outlast checkpoints list`.")
        return _Manifest.model_validate(loads((self._home / f"{id}.json").read_bytes()))

    def _prune(self) -> None:
        if len([*self._home.glob("*.json")]) <= KEPT + KEPT // 10:  # The margin makes pruning rare.
            return
        manifests = self._manifests()
        for old in manifests[KEPT:]:
            (self._home / f"{old.about.id}.json").unlink()
        needed = {file.blob for kept in manifests[:KEPT] for file in kept.files.values()}
        for blob in (self._home / "blobs").iterdir():
            if blob.name not in needed:
                blob.unlink()

    def _remove(self, path: str) -> None:
        (self._root / path).unlink()
        with contextlib.suppress(OSError):  # Also remove the parent folders that are now empty.
            for folder in PurePosixPath(path).parents[:-1]:
                (self._root / folder).rmdir()

    def _write(self, path: str, saved: _File) -> None:
        file, content = self._root / path, (self._home / "blobs" / saved.blob).read_bytes()
        if file.is_dir() and not file.is_symlink():  # Only empty folders are left in it.
            for folder in (*sorted(file.rglob("*"), reverse=True), file):
                folder.rmdir()
        file.parent.mkdir(parents=True, exist_ok=True)
        if saved.mode is None:
            file.unlink(missing_ok=True)
            file.symlink_to(os.fsdecode(content))
        else:
            replace_file(file, content)
            file.chmod(saved.mode)
