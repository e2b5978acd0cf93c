"""Waiting, in workflow code, until a run's caller has authorized their own account."""

import asyncio
import functools

from outlast.connect.errors import ConnectionAuthorizationRequiredError
from outlast.core.codec import Json
from outlast.core.durations import Duration, seconds_or_none
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import OpenWait, RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.questions import confirmation_in

TOPIC = "connection"


def wait_token(connection: str, person_id: str) -> str:
    return f"{connection} {person_id}"


@must_be_awaited
async def authorized(connection: str, *, timeout: Duration | None = None) -> bool:
    """Wait until the run's caller has authorized a connection that is per user.

    If they have not yet, they are asked, with a link that only they can use. Call this in workflow
    code, before the steps that use the connection.

    Args:
        connection: The id under which the connection was installed.
        timeout: How long to wait, such as `"3d"`. By default there is no deadline.

    Returns:
        False if they have declined, or if the time has run out.
    """
    instance = require_workflow("authorized")

    async def missing() -> Json:
        look = functools.partial(_link_if_missing, connection)
        step = RunStep(
            name="authorization",
            fingerprint=connection,
            input=connection,
            perform=look,
            effect="read",
            retry_any_error=False,
        )
        return await instance.issue(step)

    while link := await missing():
        assert instance.origin.caller
        asking: asyncio.Future[Json] = instance.issue(
            OpenWait(
                kind="confirmation",
                name="authorize",
                fingerprint=connection,
                title=f"Connect your {connection} account at {link} to go on",
                topic=TOPIC,
                token=wait_token(connection, instance.origin.caller.partition.id),
                payload={"connection": connection, "url": link},
                audience="caller",
                timeout=seconds_or_none(timeout),
            )
        )
        try:
            # An authorization closes the waits that it finds, and may have come just before this.
            if await missing() and not confirmation_in(await asking).confirmed:
                return False
        finally:
            asking.cancel()
    return True


async def _link_if_missing(connection: str) -> str | None:
    from outlast.connect.broker import Broker
    from outlast.services.scope import step_platform

    broker = step_platform().resource(Broker)
    installed, _ = await broker.open(connection)
    if installed.settings.per_user:
        try:
            await broker.oauth_for_call(installed).token(None)
        except ConnectionAuthorizationRequiredError as error:
            return error.url
    return None
