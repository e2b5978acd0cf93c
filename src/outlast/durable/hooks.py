"""Pauses a workflow until another system posts a value."""

from typing import Any, TypeVar, overload

from outlast.core.codec import Codec, Encoded
from outlast.core.durations import Duration, seconds, seconds_or_none
from outlast.core.errors import UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import checked_label
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import OpenWait
from outlast.durable.instance import current_workflow, require_workflow
from outlast.durable.scope import current_runner

T = TypeVar("T")

_EXPIRED = object()


@overload
async def wait_for_hook(token: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
@overload
async def wait_for_hook(token: str, type: Any = ..., *, timeout: Duration | None = None) -> Any: ...
@must_be_awaited
async def wait_for_hook(token: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
    """Wait for the next value that is posted to `/api/hooks/{token}/resume`, and return it.

    A value that was posted before the wait began counts too. Call this in workflow code, not in a
    step.

    Args:
        token: The hook's name. Only one unfinished run can use a token, so include an id in it.
        type: The type that the value is validated against and converted to.
        timeout: How long to wait, such as `"2h"`. By default there is no deadline.

    Raises:
        TimeoutError: No value arrived in time.

    Example:
        ```python
        payment = await wait_for_hook(f"payment-{order_id}", Payment, timeout="3d")
        ```
    """
    return await listen(token, type, timeout, f"Waiting for the hook {token}")


async def listen(token: str, type: Any, timeout: Duration | None, title: str) -> Any:
    instance = require_workflow("wait_for_hook")
    codec = Codec[Any](type, f"The value for the hook {checked_label('A token', token)!r}")

    def restore(closed: Encoded) -> Any:
        if closed.json["status"] == "expired":
            return _EXPIRED
        return codec.restore(Encoded(closed.json["answer"], closed.exact))

    value = await instance.issue(
        OpenWait(
            kind="hook",
            name="hook",
            fingerprint=fingerprint(token),
            input={"token": token},
            title=title,
            token=token,
            schema=codec.schema(),
            timeout=seconds_or_none(timeout),
            check=lambda offered: codec.store(codec.restore(offered)),
            restore=restore,
        )
    )
    if value is _EXPIRED:
        raise TimeoutError(f"Nothing was posted to the hook {token!r} within {timeout}.")
    return value


def hook_url(token: str, *, expires_in: Duration = "7d") -> str:
    """Return a signed URL at which someone without an API key can post values to one hook.

    Call it in a step. The URL depends on the time and on a secret, so workflow code cannot call it.

    Args:
        token: The token that the workflow passes to `wait_for_hook`.
        expires_in: How long the URL stays valid.
    """
    if current_workflow():
        raise UsageError(
            "hook_url depends on the time and on a secret, so workflow code cannot call it. Call "
            "it in the step that hands the URL over."
        )
    return current_runner().hook_url(checked_label("A token", token), seconds(expires_in))
