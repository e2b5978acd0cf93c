"""Making a release current, once it has been checked against the runs that are under way."""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

from outlast.checks.candidate import Candidate, Verdict
from outlast.checks.deploy import Report
from outlast.core.codec import Record
from outlast.core.credentials import actor
from outlast.core.errors import OutlastError
from outlast.core.redaction import redacted
from outlast.db import audit
from outlast.db.transaction import Tx
from outlast.releases import store
from outlast.releases.archives import Archive, version_here
from outlast.releases.store import Release
from outlast.runtime.following import FollowingRuntime
from outlast.runtime.runtime import Runtime

MAX_CHECK = 1_800
"""Seconds. Every unfinished run is replayed."""
MAX_NAMED = 10


class Deploy(Record):
    release: Release
    report: Report


async def deploy(runtime: Runtime, zipped: bytes, *, force: bool) -> Deploy:
    archive = await asyncio.to_thread(Archive.read, zipped)
    report = await _checked(runtime, archive, force)

    def make_current(tx: Tx, by: str) -> None:
        store.add(tx, archive, by)
        store.make_current(tx, archive.id)

    await runtime.platform.store.write(make_current, actor.get())
    return await _done(runtime, archive, report)


async def check(runtime: Runtime, zipped: bytes) -> Report:
    return await _checked(runtime, await asyncio.to_thread(Archive.read, zipped), force=True)


async def roll_back(runtime: Runtime, *, force: bool) -> Deploy:
    database = runtime.platform.store
    ids = await database.read(store.before_current)
    archive = await database.read(store.archive, ids[1])
    report = await _checked(runtime, archive, force)
    await database.write(store.roll_back, ids)
    return await _done(runtime, archive, report)


async def _done(runtime: Runtime, archive: Archive, report: Report) -> Deploy:
    if isinstance(runtime, FollowingRuntime):
        await runtime.follow()
    if runtime.engine.context.release != archive.id:
        why = runtime.load_error or "It changes only if it is started with --follow-releases."
        report.warnings.append(f"The server that took this deploy still runs other code. {why}")
    return Deploy(release=await runtime.releases.get(archive.id), report=report)


async def _checked(runtime: Runtime, archive: Archive, force: bool) -> Report:
    archive.manifest.require_packages()
    # The check runs the uploaded code, even if no deploy follows.
    await runtime.platform.store.write(audit.record, "release.checked", archive.id)
    verdict = await _verdict_on(runtime, archive)
    if (report := verdict.report) is None:
        problem = f"The release is refused, and the old one goes on.\n{verdict.problem}"
        raise OutlastError("release_invalid", redacted(problem))
    if report.blocked and not force:
        named = (f"\n{r.run_id} ({r.name}): {r.message}" for r in report.blocked[:MAX_NAMED])
        raise OutlastError(
            "release_refused",
            f"Runs that the release would block: {len(report.blocked):,}. Nothing has changed. "
            f"Make it fit them, pin them, or give --force.{''.join(named)}",
        )
    report.warnings.extend(
        f"It was made with {name} {version}, and the server has {here}."
        for name, version in archive.manifest.packages.items()
        if (here := version_here(name)) != version
    )
    return report


async def _verdict_on(runtime: Runtime, archive: Archive) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()  # noqa: ASYNC240
        candidate = Candidate(
            code=await asyncio.to_thread(archive.unpack, folder),
            home=runtime.directory,
            env=runtime.platform.environment.overrides,
            verdict_file=folder / "verdict.json",
        )
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "outlast.checks.candidate"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
        )
        try:
            async with asyncio.timeout(MAX_CHECK):
                await process.communicate(candidate.model_dump_json().encode())
            return Verdict.model_validate_json(candidate.verdict_file.read_bytes())
        except TimeoutError:
            return Verdict(problem=f"Checking it took over {MAX_CHECK // 60} minutes.")
        except FileNotFoundError:
            return Verdict(problem=f"The process that loaded it ended with {process.returncode}.")
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
