"""Checks an edit of an approval's payload against what the requesting code allows."""

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.runs import Wait

_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "a text",
    list: "a list",
    dict: "an object",
}


def permitted(wait: Wait, edited: Json) -> Json:
    """Validate an edit, and return the whole payload. With a list of keys, edits may be partial."""
    asked, editable = wait.payload, wait.editable
    if editable is False:
        raise OutlastError(
            "answer_invalid", "This approval cannot be edited. Approve it as it is, or reject it."
        )
    if isinstance(editable, list):
        if not isinstance(edited, dict):
            raise OutlastError(
                "answer_invalid", f"The edit must be an object with {', '.join(editable)}."
            )
        faults = {key: fault for key in edited if (fault := _fault(wait, key, edited[key]))}
        edited = asked | edited
    else:
        faults = dict.fromkeys(_unknown_keys(wait.json_schema, edited), "there is no such key")
    if faults:
        listed = "; ".join(f"{key:.100}: {fault}" for key, fault in [*faults.items()][:10])
        raise OutlastError("answer_invalid", f"The edit is invalid. {listed}.", faults=faults)
    return edited


def _fault(wait: Wait, key: str, value: Json) -> str | None:
    if key not in wait.payload:  # A tool's optional argument may be editable and left out.
        return (
            None
            if isinstance(wait.editable, list) and key in wait.editable
            else "there is no such key"
        )
    if value == (asked := wait.payload[key]):
        return None
    if isinstance(wait.editable, list) and key not in wait.editable:
        return "it cannot be edited"
    kind = None if wait.json_schema else _KINDS.get(type(asked))  # A schema checks types later.
    return f"it must be {kind}" if kind and kind != _KINDS.get(type(value)) else None


def _unknown_keys(schema: Json, edited: Json) -> list[str]:
    """Find misspelt keys. Pydantic would ignore them, and use the intended field's default."""
    if not isinstance(schema, dict) or not isinstance(edited, dict):
        return []
    if reference := schema.get("$ref"):
        schema = schema.get("$defs", {}).get(reference.rpartition("/")[2], {})
    is_closed = "properties" in schema and not schema.get("additionalProperties")
    return [key for key in edited if is_closed and key not in schema["properties"]]
