"""The program that checks a release before its deploy. It loads the code, so it runs apart."""

import asyncio
import contextlib
import sys
from pathlib import Path

from outlast.checks.deploy import DeployCheck, Report
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.runtime.identity_providers import IdentityProviders


class Candidate(Record):
    """The program's input."""

    code: Path
    home: Path
    env: dict[str, str]
    verdict_file: Path
    """Not its standard output, to which the release's own code may print."""


class Verdict(Record):
    report: Report | None = None
    problem: str | None = None


async def _verdict_on(candidate: Candidate) -> Verdict:
    try:
        check = DeployCheck(candidate.code, candidate.home, candidate.env)
        async with contextlib.aclosing(check):
            check.workspace.require(check.environment)
            IdentityProviders.of(check.workspace.toml.auth, check.environment)
            return Verdict(report=await check.check())
    except OutlastError as error:
        return Verdict(problem=error.message)


if __name__ == "__main__":
    given = Candidate.model_validate_json(sys.stdin.buffer.read())
    given.verdict_file.write_bytes(asyncio.run(_verdict_on(given)).model_dump_json().encode())
