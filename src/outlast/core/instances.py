"""Testing whether a value is already of a type, without running any of the author's validators."""

import collections.abc as abc
import functools
import typing
from collections.abc import Callable
from enum import Enum
from typing import Annotated, Any

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo

from outlast.core.hints import UNIONS, aliased, classes_in, fields_of

Test = Callable[[Any], bool]

_VALIDATORS = (
    pydantic.AfterValidator,
    pydantic.BeforeValidator,
    pydantic.PlainValidator,
    pydantic.WrapValidator,
)
_WRAPPERS = (typing.Required, typing.NotRequired, typing.Final, typing_extensions.ReadOnly)
_SCALARS: dict[object, tuple[type, ...]] = {
    int: (int, bool),
    float: (float, int),
    str: (str,),
    bytes: (bytes,),
}


def instance_test(hint: Any) -> Test:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object):
        return lambda value: True
    if hint is None:
        return lambda value: value is None
    if origin is Annotated:
        return _within_constraints(arguments[0], arguments[1:])
    if origin in _WRAPPERS:
        return instance_test(arguments[0])
    if origin in UNIONS:
        tests = [*map(instance_test, arguments)]
        return lambda value: any(test(value) for test in tests)
    if origin is typing.Literal:
        return lambda value: any(type(value) is type(a) and value == a for a in arguments)
    if (target := aliased(origin)) is not origin:
        later = functools.cache(lambda: instance_test(target))  # An alias may be recursive.
        return lambda value: later()(value)
    if typing_extensions.is_typeddict(origin):
        return _typed_dict_test(origin)
    return _class_test(origin, arguments) if isinstance(origin, type) else lambda value: False


def _class_test(kind: type, arguments: tuple[Any, ...]) -> Test:
    if exactly := _SCALARS.get(kind):
        # An enum keeps its class. Another subclass cannot be stored, so the hint converts it.
        return lambda v: type(v) in exactly or (isinstance(v, kind) and isinstance(v, Enum))
    if issubclass(kind, pydantic.BaseModel):
        kind = kind.__pydantic_generic_metadata__["origin"] or kind
    is_container = kind.__module__ in ("builtins", "collections", "collections.abc")
    if not arguments or not is_container:
        return lambda value: isinstance(value, kind)
    if kind is tuple and arguments[-1] is not ...:
        tests = [*map(instance_test, arguments)]
        return lambda v: (
            isinstance(v, tuple)
            and len(v) == len(tests)
            and all(test(item) for test, item in zip(tests, v, strict=True))
        )
    is_item = instance_test(arguments[0])
    if issubclass(kind, abc.Mapping) and arguments[1:]:
        is_value = instance_test(arguments[1])
        return lambda v: (
            isinstance(v, kind) and all(map(is_item, v)) and all(map(is_value, v.values()))
        )
    return lambda v: isinstance(v, kind) and isinstance(v, abc.Collection) and all(map(is_item, v))


def _typed_dict_test(kind: Any) -> Test:
    tests = functools.cache(lambda: {n: instance_test(h) for n, h in fields_of(kind).items()})
    return lambda value: (
        isinstance(value, dict)
        and kind.__required_keys__ <= value.keys()
        and all(test(value[name]) for name, test in tests().items() if name in value)
    )


def _within_constraints(hint: Any, notes: tuple[object, ...]) -> Test:
    """Test an `Annotated` hint. Constraints before a validator apply to its input, so skip them."""
    constraints: list[object] = []
    for note in (n for each in notes for n in _spread(each)):
        constraints = [] if isinstance(note, _VALIDATORS) else [*constraints, note]
    is_of_type = instance_test(hint)
    if not constraints:
        return is_of_type
    base = Any if any(map(fields_of, classes_in(hint))) else hint
    constrained: Any = Annotated[base, *constraints]
    adapter = pydantic.TypeAdapter[Any](constrained)

    def test(value: object) -> bool:
        if not is_of_type(value):
            return False
        try:
            adapter.validate_python(value)
        except (ValueError, TypeError):
            return False
        return True

    return test


def _spread(note: object) -> list[object]:
    notes = note.metadata if isinstance(note, FieldInfo) else [note]
    return [each for each in notes if not isinstance(each, str | pydantic.Discriminator)]
