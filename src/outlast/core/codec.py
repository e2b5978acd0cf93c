"""The JSON codec: how a typed value becomes stored text, and comes back as the same type."""

import json
from collections.abc import Coroutine
from functools import cached_property, partial
from typing import Any, Generic, Literal, NoReturn, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from outlast.core.errors import OutlastError, UsageError, explain, faults_in
from outlast.core.secrets import Secret

Json: TypeAlias = Any
"""What `json.loads` returns."""

T = TypeVar("T")

JsonSchemaMode = Literal["validation", "serialization"]

MAX_VALUE_BYTES = 16 * 2**20
MAX_DEPTH = 100

CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class Record(BaseModel):
    """Immutable data that crosses a layer, is stored, or is sent to a client."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def _plain(value: object) -> Json:
    # Python mode, because Pydantic's JSON mode cannot spell a lone surrogate in a key.
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    return to_jsonable_python(value)


dumps = json.JSONEncoder(separators=(",", ":"), default=_plain).encode
"""JSON in ASCII, so that any Python string, NUL and lone surrogates too, fits any database."""

loads = json.loads


def dumps_strict(value: object) -> str:
    """JSON for other programs, whose parsers know no NaN or Infinity: those become strings."""
    text = dumps(value)
    if "NaN" in text or "Infinity" in text:
        return dumps(loads(text, parse_constant=str))
    return text


def is_json(value: object, what: str, depth: int = 0) -> bool:
    """Whether a value is made of JSON's own types. Refuses one that nests too deeply."""
    if depth > MAX_DEPTH:
        raise OutlastError("value_too_large", f"{what} nests deeper than {MAX_DEPTH} levels.")
    if type(value) is dict:
        return all(type(k) is str and is_json(v, what, depth + 1) for k, v in value.items())
    if type(value) is list:
        return all(is_json(item, what, depth + 1) for item in value)
    return value is None or type(value) in (str, int, float, bool)


def depth_of(data: Json) -> int:
    level, depth = [data], 0
    while level := [v for v in level if isinstance(v, dict | list)]:
        level = [item for v in level for item in (v.values() if isinstance(v, dict) else v)]
        depth += 1
    return depth


def check_depth(data: Json, what: str) -> None:
    is_json(data, what)


class Codec(Generic[T]):
    """Converts values of one type hint. `what` names them in errors, as in "The result of x"."""

    def __init__(self, hint: object, what: str) -> None:
        self._hint = hint
        self._what = what

    @cached_property
    def _adapter(self) -> TypeAdapter[list[T]]:
        # A list of the type, because a bare model or dataclass would refuse our config.
        try:
            return TypeAdapter(list[self._hint], config=CONFIG)  # type: ignore[name-defined]
        except PydanticUserError:
            raise self._shapeless() from None

    def _shapeless(self) -> UsageError:
        return UsageError(
            f"{self._what} has the type {self._hint}, which has no JSON form. Use JSON's own "
            "types, a dataclass, a Pydantic model, or TypedDict from typing_extensions."
        )

    def schema(self, mode: JsonSchemaMode = "validation") -> dict[str, Json]:
        try:
            outer = self._adapter.json_schema(mode=mode)
        except PydanticUserError:
            raise self._shapeless() from None
        return {**outer["items"], **({"$defs": outer["$defs"]} if "$defs" in outer else {})}

    def decode(self, data: Json) -> T:
        try:
            [value] = self._adapter.validate_python([data], strict=False, by_name=True)
        except ValidationError as error:
            problem = f"{self._what} is invalid: {explain(error, skip=1)}"
            faults = dict(faults_in(error, skip=1))
            raise OutlastError("value_invalid", problem, faults=faults) from None
        return value

    def encode(self, value: object) -> Json:
        """Validate a value, and give exactly what reading it back from storage will give."""
        if isinstance(value, Coroutine):
            value.close()
            raise UsageError(f"{self._what} is a call that has not been awaited. Add `await`.")
        data: Json = self.decode(value)
        try:
            text = dumps(data if is_json(data, self._what) else self._dumped(data))
        except ValueError as error:
            raise OutlastError("value_invalid", f"{self._what} has no JSON form: {error}") from None
        if len(text) > MAX_VALUE_BYTES:
            raise OutlastError(
                "value_too_large",
                f"{self._what} takes {len(text) / 2**20:.1f} MiB as JSON, and the limit is "
                f"{MAX_VALUE_BYTES // 2**20} MiB. Store it elsewhere and pass a reference.",
            )
        return loads(text)

    def _dumped(self, value: T) -> Json:
        """JSON that can be read back. An alias that is only for writing would prevent that."""
        dump = partial(self._adapter.dump_python, [value], round_trip=True, fallback=_unknown)
        [data] = dump(mode="json", by_alias=True)
        check_depth(data, self._what)
        if "**********" in dumps(data) and _holds_pydantic_secret(dump()):
            raise ValueError("a SecretStr would be stored as asterisks. Read it in the step.")
        try:
            self.decode(data)
        except OutlastError:
            [data] = dump(mode="json", by_alias=False)
            self.decode(data)
        return data


def _unknown(value: object) -> NoReturn:
    if isinstance(value, Secret):
        raise value.refusal()
    raise ValueError(f"it holds a {type(value).__name__}")


def _holds_pydantic_secret(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return any(
            map(_holds_pydantic_secret, value.values() if isinstance(value, dict) else value)
        )
    return hasattr(value, "get_secret_value")
