"""Which routes a credential may use. A route that is not listed here is for operators.

Each route that is open to others than staff must itself keep them to their own data.
"""

import re
from collections.abc import Callable

from outlast.core.credentials import TRUSTED, Credential
from outlast.core.errors import OutlastError

_Rule = tuple[str, Callable[[Credential], object]]

_FOR_CLIENTS: list[_Rule] = [
    (r"(GET|POST) /(openai|anthropic|agui|ai-sdk)/v1/.+", lambda c: c.agents != ()),
    (r"POST /api/agents/[^/]+/runs|GET /api/agents/[^/]+/files(/.+)?", lambda c: c.agents != ()),
    (r"(GET|POST|DELETE) /api/sessions(/[^/]+/.+)?", lambda c: c.agents != ()),
    (r"GET /api/memories|DELETE /api/memories/[^/]+", lambda c: c.caller),
    (r"POST /api/workflows/[^/]+/start", lambda c: c.workflows),
    (r"POST /api/workflows/[^/]+/start-many", lambda c: c.workflows and c.trust == TRUSTED),
    (r"POST /api/hooks/.+/resume", lambda c: c.may_signal),
    (r"GET /api/runs(/[^/]+(/events)?)?|POST /api/runs/[^/]+/(cancel|feedback)", lambda c: True),
    (r"GET /api/waits(/[^/]+(/screenshot)?)?|POST /api/waits/[^/]+/answer", lambda c: True),
    (r"(GET|POST) /waits/[^/]+", lambda c: c.caller),
    (
        r"GET /connect/.+|(POST|DELETE) /api/connections/[^/]+/authorization(/finish)?",
        lambda c: c.caller,
    ),
    (r"GET /api/releases(/[^/]+)?", lambda c: c.may_deploy),
    (r"(GET|POST|DELETE) /mcp", lambda c: True),
]
_READS = (
    r"(GET|HEAD) (?!/api/broker/|/connections/(callback|.+/authorize)$|/api/(users|tenants)/).*"
)
"""Those left out call other services with the workspace's credentials, or hand over a person."""
_FOR_STAFF: list[_Rule] = [
    (r"POST /sign-out", lambda c: True),
    (_READS, lambda c: True),
    (r"POST (/api/waits/[^/]+/answer|/waits/[^/]+|/inbox/decide)", lambda c: c.may_approve),
]
_STARTS = re.compile(r"POST /api/workflows/[^/]+/start")
_DEPLOYS = re.compile(r"POST /api/deploys")


def may_use(credential: Credential, line: str) -> bool:
    """`line` is a method and a path, such as `GET /api/runs`."""
    if _DEPLOYS.match(line):
        return credential.may_deploy
    rules = _FOR_STAFF if credential.staff else _FOR_CLIENTS
    return credential.is_operator or any(
        allows(credential) and re.fullmatch(pattern, line) for pattern, allows in rules
    )


def is_for_clients(path: str) -> bool:
    lines = [f"{method} {path}" for method in ("GET", "POST", "DELETE")]
    return any(re.fullmatch(pattern, line) for pattern, _ in _FOR_CLIENTS for line in lines)


def require_may_use(credential: Credential, line: str) -> None:
    if may_use(credential, line):
        return
    if _DEPLOYS.match(line):
        advice = "On the server, run: outlast keys create NAME --scope deploy"
        raise OutlastError(
            "forbidden", f"A deploy runs code, so it needs a key of its own. {advice}"
        )
    if credential.caller and not credential.workflows and _STARTS.fullmatch(line):
        advice = "List them as `workflows` in [auth], or on the key that acts for people."
        raise OutlastError("forbidden", f"People may start no workflows. {advice}")
    if credential.staff:
        who = f"'{credential.name}' has the role {credential.staff}."
    elif credential.caller:
        who = "This request is made as a person, who may use only their own data."
    else:
        scope = "workflows" if credential.agents == () else "chat"
        scope = "deploys" if credential.may_deploy else scope
        who = f"The key '{credential.name}' is for {scope}."
    raise OutlastError("forbidden", f"{who} This needs an operator.")
