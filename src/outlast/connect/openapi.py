"""Turning an OpenAPI document into a connector: its operations and its ways to authenticate."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from outlast.connect.documents import followed, invalid
from outlast.connect.schemas import MAX_DESCRIPTION, Schemas
from outlast.core.codec import Json
from outlast.core.connections import Auth, Connector, Operation, Parameter, python_name

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_OURS = ("authorization", "content-type", "content-length", "host", "cookie")
_FLAWS = (LookupError, AttributeError, TypeError, ValueError)
_FLOWS = {"authorizationCode": "authorization-code", "clientCredentials": "client-credentials"}


@dataclass
class _Arguments:
    """Collects the arguments of one operation, and builds their JSON Schema."""

    parameters: dict[str, Parameter] = field(default_factory=dict)
    schemas: dict[str, Json] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)

    def add(self, parameter: Parameter, schema: Json, is_required: bool) -> None:
        name = parameter.name
        name = f"{name}_{parameter.place}" if name in self.parameters else name
        self.parameters[name], self.schemas[name] = parameter, schema
        self.required += [name] if is_required else []

    @property
    def schema(self) -> Json:
        members = {"properties": self.schemas, "required": self.required}
        return {"type": "object", **members, "additionalProperties": False}


class OpenApi:
    """Reads a parsed OpenAPI document, and collects warnings about the parts that it skips."""

    def __init__(self, document: dict[str, Json]) -> None:
        self._document = document
        self._schemas, self._results = Schemas(document), Schemas(document, for_results=True)
        self.warnings: list[str] = []

    def connector(self, auth: Auth, idempotency_header: str | None) -> Connector:
        """Build the connector. An operation that cannot be read is left out, with a warning."""
        operations: dict[str, Operation] = {}
        idempotency_header = idempotency_header or self._document.get("x-idempotency-header")
        for path, method, item in self._paths():
            try:
                operation = self._operation(path, method, item, auth, idempotency_header)
            except _FLAWS as error:
                self.warnings.append(f"{method.upper()} {path} was left out: {error!s:.200}")
                continue
            name = f"{operation.name}_{method}_{path}"
            name = python_name(name) if operation.name in operations else operation.name
            operations[name] = operation.model_copy(update={"name": name})
        if any(len(each) > 1 for each in self._requirements()):
            self.warnings.insert(0, "The document asks for several credentials, and gets only one.")
        if auth.kind == "authorization-code" and not auth.scopes:
            self.warnings.insert(0, "No scope is asked for. Give those that your operations need.")
        if not operations:
            raise invalid(
                f"its document has no operations. {' '.join(self.warnings[:3])}".strip(". ")
            )
        info = self._document.get("info")
        title = str(info.get("title", ""))[:200] if isinstance(info, dict) else ""
        return Connector(
            title=title,
            operations=operations,
            definitions=self._schemas.definitions(),
            result_definitions=self._results.definitions(),
        )

    @property
    def server(self) -> str | None:
        with contextlib.suppress(*_FLAWS):
            first = self._document["servers"][0]
            return re.sub(
                r"{(.*?)}", lambda v: str(first["variables"][v[1]]["default"]), first["url"]
            )
        return None

    def auths(self) -> Iterator[Auth]:
        """Yield the document's ways to authenticate, starting with those that it requires."""
        with contextlib.suppress(*_FLAWS):
            schemes = self._document["components"]["securitySchemes"]
            required = [name for each in self._requirements() for name in each]
            for name in dict.fromkeys([*(name for name in required if name in schemes), *schemes]):
                with contextlib.suppress(*_FLAWS):
                    yield from self._auths(name, followed(self._document, schemes[name]))

    def _auths(self, name: str, scheme: Json) -> Iterator[Auth]:
        if scheme["type"] == "apiKey":
            yield Auth.model_validate({"kind": "api-key", scheme["in"]: scheme["name"]})
        elif scheme["type"] == "http":
            yield Auth(kind=scheme["scheme"].lower())
        scopes = [s for each in self._requirements() for s in each.get(name) or ()]
        for flow, urls in scheme.get("flows", {}).items():
            if kind := _FLOWS.get(flow):
                given = {
                    "token_url": urls["tokenUrl"],
                    "authorize_url": urls.get("authorizationUrl"),
                }
                yield Auth.model_validate({"kind": kind, "scopes": scopes, **given})

    def _requirements(self) -> list[Json]:
        given = self._document.get("security")
        return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []

    def _paths(self) -> Iterator[tuple[str, str, Json]]:
        paths = self._document.get("paths")
        for path, given in paths.items() if isinstance(paths, dict) else ():
            try:
                item = followed(self._document, given) if path.startswith("/") else {}
                yield from ((path, method, item) for method in _METHODS if method in item)
            except _FLAWS as error:
                self.warnings.append(f"{path} was left out: {error!s:.200}")

    def _operation(self, path: str, method: str, item: Json, auth: Auth, key: Json) -> Operation:
        given, arguments = item[method], _Arguments()
        own = {each["url"] for each in given.get("servers") or item.get("servers") or ()}
        if own and not own & {each.get("url") for each in self._document.get("servers") or ()}:
            raise ValueError(f"it is on another server, {min(own)}")
        listed = [*(item.get("parameters") or ()), *(given.get("parameters") or ())]
        declared = {
            (p["in"], str(p["name"])): p for p in (followed(self._document, p) for p in listed)
        }
        for name in re.findall(r"{(.*?)}", path):
            declared.setdefault(("path", name), {})
        for (place, name), parameter in declared.items():
            is_ours = place == "header" and name.lower() in (*_OURS, (auth.header or "").lower())
            if is_ours or place == "cookie" or (place, name) == ("query", auth.query):
                continue
            if place == "header" and ("idempotency" in name.lower() or name == key):
                key, parameter = name, parameter | {"required": False}
            self._add_parameter(arguments, place, name, parameter)
        body = followed(self._document, given.get("requestBody") or {})
        media_type = self._add_body(arguments, body)
        said = dict.fromkeys(
            str(given[k]).strip() for k in ("summary", "description") if given.get(k)
        )
        return Operation(
            name=str(given.get("operationId") or python_name(f"{method} {path}")),
            description="\n".join(said)[:MAX_DESCRIPTION],
            method=method.upper(),
            path=path.partition("#")[0],
            parameters=arguments.parameters,
            arguments=arguments.schema,
            result=self._result(given),
            media_type=media_type,
            files=arguments.files,
            **_accepted(given),
            has_body=bool(media_type and body.get("required")) and method != "get",
            idempotency_header=None if method in ("get", "head") else key,
            is_read=method in ("get", "head"),
        )

    def _result(self, operation: Json) -> Json:
        """A flaw here costs only the result's type, and not the operation."""
        with contextlib.suppress(*_FLAWS):
            options: list[Json] = []
            for code, response in operation["responses"].items():
                if code.startswith("2"):
                    content = followed(self._document, response).get("content") or {}
                    as_json = (each["schema"] for kind, each in content.items() if "json" in kind)
                    schema = {"type": "null"} if code == "204" else next(as_json, {})
                    options += [s for s in [self._results.converted(schema)] if s not in options]
            return ({"anyOf": options} if options[1:] else options[0]) or None
        return None

    def _add_parameter(self, arguments: _Arguments, place: Json, name: str, given: Json) -> None:
        style = given.get("style", "form")
        explodes = given.get("explode", style in ("form", "deepObject"))
        spelled: Json = "deep" if style == "deepObject" else "spread" if explodes else "joined"
        holder = next(iter(given["content"].values())) if given.get("content") else given
        schema = {"description": given.get("description")} | (holder.get("schema") or {})
        spelled, separator = spelled if holder is given else "json", _SEPARATORS.get(style, ",")
        parameter = Parameter(name=name, place=place, style=spelled, separator=separator)
        is_required = place == "path" or given.get("required") is True
        arguments.add(parameter, self._schemas.converted(schema), is_required)

    def _add_body(self, arguments: _Arguments, body: Json) -> str | None:
        """Add each field of a plain object as an argument, or else the whole body as `body`."""
        if not (content := body.get("content")):
            return None
        media_type: str = min(content, key=lambda kind: ("json" not in kind, "urlenc" not in kind))
        schema = (content[media_type] or {}).get("schema") or {}
        members, required = self._schemas.members(schema) or ({}, [])
        if members and not members.keys() & arguments.parameters.keys():
            encodings = content[media_type].get("encoding") or {}
            for name, member in members.items():
                is_deep = encodings.get(name, {}).get("style") == "deepObject"
                parameter = Parameter(
                    name=name, place="member", style="deep" if is_deep else "spread"
                )
                arguments.add(parameter, member, name in required)
                arguments.files += [name] if self._schemas.is_binary(member) else []
        else:
            whole = Parameter(name="body", place="body")
            arguments.add(whole, self._schemas.converted(schema), body.get("required") is True)
        return "application/json" if "*" in media_type else media_type


def _accepted(operation: Json) -> dict[str, Json]:
    """Choose the `accept` header. A vendor's own JSON media type often selects the API version."""
    responses = [
        r for code, r in (operation.get("responses") or {}).items() if code.startswith("2")
    ]
    kinds = [kind for response in responses for kind in response.get("content") or ()]
    own = [kind for kind in kinds if "+json" in kind and kind.isascii() and kind.isprintable()]
    return {"accepts": own[0]} if own and "application/json" not in kinds else {}
