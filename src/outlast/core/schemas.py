"""JSON Schemas that come from outside, such as a client's or an MCP server's."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from outlast.core.codec import Json, dumps, loads
from outlast.core.errors import OutlastError

MAX_SCHEMA_BYTES = 2**17


def _validator(schema: Json, text: str) -> Any:
    """Return the validator class for the schema's draft. A list as `items` implies draft 7."""
    from jsonschema import Draft7Validator, Draft202012Validator, validators

    usual = Draft7Validator if '"items":[{' in text else Draft202012Validator
    is_named = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    return _without_patterns(validators.validator_for(schema, usual) if is_named else usual)


@functools.cache
def _without_patterns(draft: Any) -> Any:
    """Disable `pattern`, because an untrusted regular expression could block the whole worker."""
    from jsonschema import validators

    return validators.extend(draft, {"pattern": lambda *_: ()})  # type: ignore[no-untyped-call]


def checked_schema(what: str, schema: Json) -> Json:
    from jsonschema import SchemaError

    try:
        if len(text := dumps(schema)) > MAX_SCHEMA_BYTES:
            raise SchemaError(f"it is over {MAX_SCHEMA_BYTES // 2**10} KiB")
        if '"patternProperties"' in text:
            raise SchemaError("patternProperties is not supported")
        for part in (schema, *_referred_to(schema, text)):
            _validator(schema, text).check_schema(part, format_checker=None)
    except (SchemaError, RecursionError) as error:
        problem = f"{what} cannot be used: {getattr(error, 'message', error)!s:.500}."
        raise OutlastError("request_invalid", problem) from None
    return schema


def _referred_to(schema: Json, text: str) -> Iterator[Json]:
    from jsonschema import SchemaError

    for reference in dict.fromkeys(re.findall(r'"\$ref":("(?:[^"\\]|\\.)*")', text)):
        try:
            yield target(schema, loads(reference))
        except LookupError:
            raise SchemaError(f"the reference {reference} leads to no part of it") from None


def target(document: Json, reference: str) -> Json:
    """Return the part of a document that a `$ref` names, or raise LookupError.

    Nothing is fetched.
    """
    root, *path = unquote(reference).split("/")
    try:
        found = {"#": document}[root]
        for part in (part.replace("~1", "/").replace("~0", "~") for part in path):
            found = found[int(part) if isinstance(found, list) else part]
    except (LookupError, TypeError, ValueError):
        raise LookupError(f"{reference} is not in this file") from None
    return found


def _without_dialect(members: dict[str, Json]) -> dict[str, Json]:
    """Remove `$schema`, which would select the library's own validator, which runs patterns."""
    return {k: v for k, v in members.items() if k != "$schema" or not isinstance(v, str)}


def fitted(what: str, schema: Json, value: Json) -> Json:
    """Return the value if it fits the schema, or raise `value_invalid`. No `$ref` is fetched."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = _validator(schema, text := dumps(schema))
    errors = validator(loads(text, object_hook=_without_dialect), registry=Registry()).iter_errors(
        value
    )
    by_path: dict[str, str] = {}
    try:
        found = [*itertools.islice(errors, 10)]
        faults = [f"{e.json_path}: {e.message:.200}" for e in found]
        by_path = {".".join(map(str, e.absolute_path)): f"{e.message:.200}" for e in found}
    except (Unresolvable, RecursionError) as error:
        faults = [f"its schema has a reference that leads nowhere ({error!s:.200})"]
    except (AttributeError, TypeError):
        faults = ["its schema is not valid under its own draft"]
    if faults:
        raise OutlastError(
            "value_invalid", f"{what} is invalid: {'; '.join(faults)}", faults=by_path
        )
    return value
