"""Building the HTTP request for an operation, and reading the result from the response."""

import base64
import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote, urlencode, urljoin

import httpx2

from outlast.connect.errors import failure
from outlast.connect.grants import BYTES, Reply
from outlast.connect.schemas import standing_alone
from outlast.core.codec import Json, dumps
from outlast.core.connections import Connector, Operation, Parameter, by_python_name, python_name
from outlast.core.durations import retry_after
from outlast.core.errors import OutlastError
from outlast.core.schemas import fitted
from outlast.core.secrets import masked

_TELLING = re.compile(
    r"link|location|content-(range|disposition)|(.+-)?(count|total|pages?|cursor|pagination)(-.+)?"
)


def operation_named(connector: Connector, id: str, name: str) -> Operation:
    known = connector.operations
    if found := known.get(name) or known.get(by_python_name(known).get(name, "")):
        return found
    near = difflib.get_close_matches(name[:200], map(python_name, known), n=5, cutoff=0)
    problem = f"The connection '{id}' has no operation {name!r:.200}. Nearest: {', '.join(near)}."
    raise failure("connection_arguments_invalid", problem)


def checked(connector: Connector, operation: Operation, given: dict[str, Json]) -> dict[str, Json]:
    """Validate the arguments, and return them under the names that the operation declares.

    A parameter that is None is left out. A field of the request body that is None is kept.
    """
    own = operation.arguments.get("properties", {})
    spelled = by_python_name(own)
    named = {name if name in own else spelled.get(name, name): v for name, v in given.items()}
    if len(named) < len(given):
        raise failure("connection_arguments_invalid", "An argument is given in two spellings.")
    optional = {name for name, p in operation.parameters.items() if p.place != "member"}
    named = {name: v for name, v in named.items() if v is not None or name not in optional}
    schema = standing_alone(operation.arguments, connector.definitions)
    try:
        return dict(fitted(f"The input of {operation.name}", schema, named))
    except OutlastError as error:
        raise failure("connection_arguments_invalid", error.message) from None


def request_for(
    base_url: str, operation: Operation, arguments: dict[str, Json], key: str | None
) -> httpx2.Request:
    path, query, members, body = operation.path, list[tuple[str, str]](), {}, None
    headers = httpx2.Headers({"accept": operation.accepts})
    if key and operation.idempotency_header:
        headers[operation.idempotency_header] = key
    try:
        for name, value in arguments.items():
            parameter = operation.parameters[name]
            match parameter.place:
                case "path":
                    path = path.replace(f"{{{parameter.name}}}", _segment(name, value))
                case "header":
                    headers[parameter.name] = _header(name, value)
                case "query":
                    query += _in_query(parameter, value)
                case "member":
                    members[parameter.name] = value
                case _:
                    body = value
        url = (
            base_url + path + (f"{'&' if '?' in path else '?'}{urlencode(query)}" if query else "")
        )
        body = members if body is None and (members or operation.has_body) else body
        return _with_body(operation, url, headers, body)
    except (ValueError, httpx2.InvalidURL) as error:
        problem = f"The input of {operation.name} cannot be sent: {error}."
        raise failure("connection_arguments_invalid", problem) from None


def within_base(base_url: str, given: str) -> httpx2.URL:
    """Return an address that may be sent the credential, or raise. It may be relative."""
    with contextlib.suppress(httpx2.InvalidURL):
        url, base = httpx2.URL(f"{base_url}/").join(given), httpx2.URL(base_url)
        climbs = ".." in unquote(given.partition("?")[0]).replace("\\", "/").split("/")
        is_home = (url.scheme, url.netloc, url.userinfo) == (
            base.scheme,
            base.netloc,
            base.userinfo,
        )
        if is_home and not climbs and f"{url.path}/".startswith(f"{base.path.rstrip('/')}/"):
            return url
    problem = "Give an address within the connection's base URL, such as /items."
    raise failure("connection_arguments_invalid", problem)


def page_request(
    base_url: str, operation: Operation, arguments: dict[str, Json], url: str
) -> httpx2.Request:
    """The address has all of the arguments, but for those that are headers."""
    if operation.method != "GET":
        raise failure("connection_arguments_invalid", f"{operation.name} has no pages by URL.")
    own = [n for n, parameter in operation.parameters.items() if parameter.place == "header"]
    given = {n: arguments.get(n, arguments.get(python_name(n))) for n in own}
    first = request_for(
        base_url, operation, {n: v for n, v in given.items() if v is not None}, None
    )
    return httpx2.Request("GET", within_base(base_url, url), headers=first.headers)


def _in_query(parameter: Parameter, value: Json) -> Iterator[tuple[str, str]]:
    if parameter.style == "json":
        yield parameter.name, dumps(value)
    elif parameter.style == "joined":
        items = (
            [each for pair in value.items() for each in pair] if isinstance(value, dict) else value
        )
        yield parameter.name, _text(items, parameter.separator)
    elif parameter.style == "deep":
        yield from (
            _fields(_indexed(value), parameter.name)
            if isinstance(value, dict | list)
            else [(parameter.name, _text(value))]
        )
    else:
        yield from _fields(value if isinstance(value, dict) else {parameter.name: value})


def _with_body(
    operation: Operation, url: str, headers: httpx2.Headers, body: Json
) -> httpx2.Request:
    kind, method = operation.media_type or "", operation.method
    if body is None:
        return httpx2.Request(method, url, headers=headers)
    if kind.startswith("multipart/") and isinstance(body, dict):
        parts = [
            (name, (name if name in operation.files or _is_bytes(item) else None, _bytes(item)))
            for name, value in body.items()
            for item in (value if isinstance(value, list) else [value])
        ]
        return httpx2.Request(method, url, headers=headers, files=parts)
    if "urlencoded" in kind and isinstance(body, dict):
        deep = {n for n, p in operation.parameters.items() if p.style == "deep"}
        fields = {n: _indexed(v) if n in deep else v for n, v in unmarked(body).items()}
        content = urlencode(list(_fields(fields))).encode()
    else:
        is_raw = isinstance(body, str) and "json" not in kind
        content = _bytes(body) if is_raw else json.dumps(unmarked(body), allow_nan=False).encode()
    return httpx2.Request(method, url, headers={**headers, "content-type": kind}, content=content)


def unmarked(value: Json) -> Json:
    """Remove the `BYTES` prefix from values. JSON and forms carry bytes as plain base64."""
    if isinstance(value, dict):
        return {name: unmarked(member) for name, member in value.items()}
    return value.removeprefix(BYTES) if isinstance(value, str) else value


def _is_bytes(value: Json) -> bool:
    return isinstance(value, str) and value.startswith(BYTES)


def _bytes(value: Json) -> bytes:
    return base64.b64decode(unmarked(value)) if _is_bytes(value) else _text(value).encode()


def _indexed(value: Json) -> Json:
    return {str(n): item for n, item in enumerate(value)} if isinstance(value, list) else value


def _text(value: Json, separator: str = ",") -> str:
    if isinstance(value, list):
        return separator.join(map(_text, value))
    return value if isinstance(value, str) else dumps(value)


def _segment(name: str, value: Json) -> str:
    if (text := _text(value)).strip("."):
        return quote(text, safe=",")
    raise ValueError(f"{name} is {text!r}, which would change the path")


def _header(name: str, value: Json) -> str:
    if re.fullmatch(r"[ -~]*", text := _text(value)):
        return text.strip()
    raise ValueError(f"{name} is a header, and must be one line of ASCII")


def _fields(members: dict[str, Json], outer: str = "") -> Iterator[tuple[str, str]]:
    """Flatten values into form fields. A list repeats its name, and nested keys go in brackets."""
    for member, value in members.items():
        name = f"{outer}[{member}]" if outer else member
        if isinstance(value, dict):
            yield from _fields(value, name)
        elif isinstance(value, list) and (outer or any(isinstance(v, dict | list) for v in value)):
            yield from _fields(_indexed(value), name)
        else:
            items = value if isinstance(value, list) else [value]
            yield from ((name, "" if item is None else _text(item)) for item in items)


def require_success(id: str, status: int, said: str, headers: httpx2.Headers) -> None:
    if status < 300:
        return
    problem = f"The provider of '{id}' answered {status}: {masked(said).strip()[:2_000]}"
    wait = retry_after(headers.get("retry-after", ""))
    is_spent = wait is not None or headers.get("x-ratelimit-remaining") == "0"
    if status == 429 or (status == 403 and is_spent):
        raise failure("connection_rate_limited", problem, status=status, retry_after=wait)
    if status == 401:
        raise failure("connection_authorization_failed", problem, status=status)
    if status in (408, 504):
        raise failure("connection_timeout", problem, status=status)
    if status >= 500:
        raise failure("connection_provider_failed", problem, status=status, retry_after=wait)
    raise failure("connection_request_refused", problem, status=status)


def reply_of(asked: httpx2.URL, response: httpx2.Response) -> Reply:
    headers = {name: value for name, value in response.headers.items() if _TELLING.fullmatch(name)}
    following = (k["url"] for k in response.links.values() if "next" in k.get("rel", "").split())
    next_url = next(following, None)
    return Reply(_value_of(response), headers, next_url and urljoin(str(asked), next_url))


def _value_of(response: httpx2.Response) -> Json:
    kind = response.headers.get("content-type", "")
    if not response.content:
        return None
    if "json" in kind:
        try:
            return response.json()
        except (ValueError, RecursionError):
            return response.text
    return response.text if kind.startswith("text/") or "xml" in kind else response.content
