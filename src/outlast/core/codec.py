"""The JSON codec: how a typed value becomes stored text, and comes back as the same type."""

import contextlib
import json
import sys
from collections import deque
from collections.abc import Coroutine, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import to_jsonable_python

from outlast.core import exact, hints, records
from outlast.core.classes import path_of, subclasses
from outlast.core.errors import OutlastError, UsageError, explain, faults_in
from outlast.core.instances import Test, instance_test
from outlast.core.redaction import redacted
from outlast.core.secrets import Secret

Json: TypeAlias = Any
"""What `json.loads` returns."""

T = TypeVar("T")

JsonSchemaMode = Literal["validation", "serialization"]

MAX_VALUE_BYTES = 16 * 2**20
MAX_EXACT_BYTES = 4 * MAX_VALUE_BYTES
MAX_DEPTH = exact.MAX_DEPTH

CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class Record(BaseModel):
    """Immutable data that crosses a layer, is stored, or is sent to a client."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def _plain(value: object) -> Json:
    # Python mode, because Pydantic's JSON mode cannot encode a lone surrogate in a key.
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    return to_jsonable_python(value)


dumps = json.JSONEncoder(separators=(",", ":"), default=_plain).encode
"""Encodes JSON as ASCII, so that any database can store any string, even NUL or a surrogate."""

loads = json.loads


def dumps_strict(value: object) -> str:
    """Encode JSON for other programs. NaN and Infinity, which they cannot parse, become strings."""
    text = dumps(value)
    if "NaN" in text or "Infinity" in text:
        return dumps(loads(text, parse_constant=str))
    return text


def is_json(value: object, what: str, depth: int = 0) -> bool:
    """Whether a value consists only of JSON's own types. Raises if it nests too deeply."""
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


@dataclass(frozen=True)
class Encoded:
    """A value as it is stored."""

    json: Json
    """What people and the API see."""
    exact: Json = None
    """A digest of the type hint, followed by the exact form unless the value is plain JSON.

    None means that the JSON must still be validated: it came from outside, or from an older release
    that stored only JSON.
    """

    @classmethod
    def of(cls, value: "Encoded | Json") -> "Encoded":
        return value if isinstance(value, Encoded) else cls(value)

    @classmethod
    def within_limit(cls, json: Json, form: Json, what: str) -> "Encoded":
        return cls(_copied(json, what), _copied(form, what, MAX_EXACT_BYTES))


def _copied(data: Json, what: str, limit: int = MAX_VALUE_BYTES) -> Json:
    """Return a copy that equals what storage will return. Raises if the JSON is too large."""
    if len(text := dumps(data)) > limit:
        raise OutlastError(
            "value_too_large",
            f"{what} takes {len(text) / 2**20:.1f} MiB as JSON, and the limit is "
            f"{limit // 2**20} MiB. Store it elsewhere and pass a reference.",
        )
    return loads(text)


@contextlib.contextmanager
def validating(what: str, *, skip: int = 0) -> Iterator[None]:
    """Turn any exception from an author's validator into a `value_invalid` error."""
    try:
        yield
    except ValidationError as error:
        problem = f"{what} is invalid: {explain(error, skip=skip)}"
        faults = dict(faults_in(error, skip=skip))
        raise OutlastError("value_invalid", problem, faults=faults) from None
    except OutlastError:
        raise
    except Exception as error:
        problem = f"{what} is invalid: {redacted(str(error)):.500} ({type(error).__name__})"
        raise OutlastError("value_invalid", problem) from None


def in_full(value: object) -> Json:
    """Return JSON with every field, ignoring the class's own exclusions and serializers."""
    if records.is_root_model(value):
        return in_full(value.root)
    if isinstance(value, Enum):
        return in_full(value.value)
    if isinstance(value, list | tuple | range | deque):
        return [*map(in_full, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(in_full, value), key=dumps)
    if records.is_record(kind := type(value)):
        fields = {name_shown(kind, name): v for name, v in records.values_of(value).items()}
        value = fields | (getattr(value, "model_extra", None) or {})
    value = vars(value) if isinstance(value, SimpleNamespace) else value
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else dumps(key) for key in map(in_full, value)]
        return dict(zip(keys, map(in_full, value.values()), strict=True))
    if is_json(value := exact.python_number(value), ""):
        return value
    return to_jsonable_python(value, bytes_mode="base64", fallback=_unknown)


def name_shown(kind: type, field: str) -> str:
    """Return the name that a field has in outside data: its alias, if it has one."""
    info = getattr(kind, "__pydantic_fields__", {}).get(field)
    return info.validation_alias if info and isinstance(info.validation_alias, str) else field


def conformed(hint: object, value: object) -> object:
    return Codec[Any](hint, "A field").conform(value)


class Codec(Generic[T]):
    """Converts values of one type hint. `what` names them in errors, as in "The result of x".

    `store` and `restore` preserve a value exactly. `encode` and `decode` use only its JSON.
    """

    def __init__(self, hint: object, what: str) -> None:
        self._hint = hint
        self._what = what

    @cached_property
    def _adapter(self) -> TypeAdapter[list[T]]:
        hints.admit_typed_dicts(self._hint)
        # Wrap the type in a list: Pydantic refuses a config for a bare model or dataclass.
        try:
            return TypeAdapter(list[hints.with_lists(self._hint)], config=CONFIG)  # type: ignore[misc, arg-type]
        except PydanticUserError:
            raise self._shapeless() from None

    @cached_property
    def fits(self) -> Test:
        """Whether a value is already of this type."""
        return instance_test(self._hint)

    @cached_property
    def _digest(self) -> str:
        return hints.digest_of(self._hint)

    @cached_property
    def _classes(self) -> dict[str, type]:
        """The classes that the hint names, and their subclasses, by path.

        These win over classes with the same path that a reload or a factory has created.
        """
        named = [*hints.classes_in(self._hint)]
        derived = [
            sub
            for kind in named
            if records.is_record(kind) and kind is not BaseModel
            for sub in subclasses(kind)
        ]
        return {path_of(kind): kind for kind in (*derived, *named)}

    def _shapeless(self) -> UsageError:
        return UsageError(
            f"{self._what} has the type {self._hint}, which has no JSON form. Use JSON's own "
            "types, a dataclass, a Pydantic model or a TypedDict."
        )

    def schema(self, mode: JsonSchemaMode = "validation") -> dict[str, Json]:
        try:
            outer = self._adapter.json_schema(mode=mode)
        except PydanticUserError:
            raise self._shapeless() from None
        return {**outer["items"], **({"$defs": outer["$defs"]} if "$defs" in outer else {})}

    def check(self) -> None:
        """Raise if the hint shows that its values cannot be stored."""
        self.schema()
        for kind in hints.classes_in(self._hint):
            for name, hint in [("it", self._hint), *hints.fields_of(kind).items()]:
                if hasattr(hint, "get_secret_value"):
                    raise UsageError(
                        f"{self._what} cannot be stored, because {name} is a secret. Read the "
                        "secret in the step that uses it."
                    )

    def decode(self, data: Json) -> T:
        """Validate data from outside."""
        with validating(self._what, skip=1):
            given = [_with_python_numbers(data) if "numpy" in sys.modules else data]
            [value] = self._adapter.validate_python(given, strict=False, by_name=True)
        return value

    def conform(self, value: object) -> T:
        """Accept a value from code. It is validated only if it is not already of this type."""
        if isinstance(value, Coroutine):
            value.close()
            raise UsageError(f"{self._what} is a call that has not been awaited. Add `await`.")
        return cast(T, value) if self.fits(value) else self.decode(value)

    def store(self, value: T) -> Encoded:
        """Encode a value so that `restore` returns an equal value.

        Raises `value_invalid`, naming the part at fault, if that is not possible.
        """
        with self._storing():
            if is_json(value, self._what):
                return Encoded(_copied(value, self._what), [self._digest])
            form = exact.Writer().write(value)
            return Encoded.within_limit(self._shown(value), [self._digest, form], self._what)

    def restore(self, stored: Encoded) -> T:
        if stored.exact is None:
            return self.decode(stored.json)
        digest, *form = stored.exact
        reader = exact.Reader(lambda path: self._classes.get(path), conformed)
        with validating(self._what):
            value: T = reader.read(form[0]) if form else stored.json
        if not reader.lacks_a_class and (digest == self._digest or self.fits(value)):
            return value
        if reader.lacks_a_class and not self.fits(value):
            with contextlib.suppress(OutlastError):
                return self.decode(value)  # Unlike the JSON, `value` has every field.
        return self.decode(stored.json)

    def show(self, value: T) -> Json:
        """The JSON of a value that only a model or a person will read."""
        with self._storing():
            return _copied(value if is_json(value, self._what) else self._shown(value), self._what)

    def encode(self, value: object) -> Json:
        """Validate a value, and give JSON that `decode` can read."""
        data: Json = self.conform(value) if isinstance(value, Coroutine) else self.decode(value)
        with self._storing():
            return _copied(data if is_json(data, self._what) else self._dumped(data), self._what)

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise OutlastError("value_invalid", f"{self._what} has no JSON form: {error}") from None

    def _shown(self, value: T) -> Json:
        dump = partial(self._adapter.dump_python, [value], round_trip=True, warnings=False)
        try:
            [data] = dump(mode="json", by_alias=True, fallback=_unknown)
        except (ValueError, TypeError, AttributeError):  # Such as bytes in a model, or odd keys.
            data = in_full(value)
        check_depth(data, self._what)
        return data

    def _dumped(self, value: T) -> Json:
        """Return JSON that `decode` can read. Aliases are dropped if they work only for writing."""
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


def _with_python_numbers(data: Any, depth: int = 0) -> Any:
    """Convert NumPy numbers. Pydantic would read a NumPy integer as a float, and lose digits."""
    if type(data) in (list, tuple) and depth < MAX_DEPTH:
        return type(data)(_with_python_numbers(item, depth + 1) for item in data)
    if type(data) is dict and depth < MAX_DEPTH:
        return {key: _with_python_numbers(item, depth + 1) for key, item in data.items()}
    return exact.python_number(data)


def _unknown(value: object) -> object:
    if (number := exact.python_number(value)) is not value:
        return number
    if exact.is_standard(value):
        return str(value)
    if isinstance(value, Secret):
        raise value.refusal()
    raise ValueError(f"it holds a {type(value).__name__}")


def _holds_pydantic_secret(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return any(
            map(_holds_pydantic_secret, value.values() if isinstance(value, dict) else value)
        )
    return hasattr(value, "get_secret_value")
