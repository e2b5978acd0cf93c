"""Checks an edit of an approval's payload against what the requesting code allows."""

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.runs import Editable

_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "a text",
    list: "a list",
    dict: "an object",
}


def permitted(edited: Json, asked: Json, editable: Editable | None, schema: Json) -> Json:
    """Validate an edit, and return the whole payload. With a list of keys, edits may be partial."""
    if editable is False:
        raise OutlastError(
            "answer_invalid", "This approval cannot be edited. Approve it as it is, or reject it."
        )
    if isinstance(editable, list):
        if not isinstance(edited, dict):
            raise OutlastError(
                "answer_invalid", f"The edit must be an object with {', '.join(editable)}."
            )
        found = {key: _fault(key, edited[key], asked, editable, schema) for key in edited}
        faults = {key: fault for key, fault in found.items() if fault}
        edited = asked | edited
    else:
        faults = dict.fromkeys(_unknown_keys(schema, edited), "there is no such key")
    if faults:
        listed = "; ".join(f"{key:.100}: {fault}" for key, fault in [*faults.items()][:10])
        raise OutlastError("answer_invalid", f"The edit is invalid. {listed}.", faults=faults)
    return edited


def _fault(key: str, value: Json, asked: Json, editable: list[str], schema: Json) -> str | None:
    if key not in asked:  # A tool's optional argument may be editable and left out.
        return None if key in editable else "there is no such key"
    if value == asked[key]:
        return None
    if key not in editable:
        return "it cannot be edited"
    kind = None if schema else _KINDS.get(type(asked[key]))  # A schema checks types later.
    return f"it must be {kind}" if kind and kind != _KINDS.get(type(value)) else None


def _unknown_keys(schema: Json, edited: Json) -> list[str]:
    """Find misspelt keys. Pydantic would ignore them, and use the intended field's default."""
    if not isinstance(schema, dict) or not isinstance(edited, dict):
        return []
    if reference := schema.get("$ref"):
        schema = schema.get("$defs", {}).get(reference.rpartition("/")[2], {})
    is_closed = "properties" in schema and not schema.get("additionalProperties")
    return [key for key in edited if is_closed and key not in schema["properties"]]
