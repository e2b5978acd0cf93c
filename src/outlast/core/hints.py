"""Reading type hints as people write them, and preparing them for Pydantic."""

import ast
import collections.abc as abc
import contextlib
import dataclasses
import functools
import inspect
import operator
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import typing_extensions
from pydantic import BaseModel

from outlast.core.ids import digest

UNIONS = (typing.Union, types.UnionType)
_READ_ONCE = (
    *(abc.Iterable, abc.Iterator, abc.Generator, abc.Collection),
    *(abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator),
)


def resolved(hint: object, module: dict[str, Any], local_names: Mapping[str, object]) -> object:
    """Evaluate a hint that may be a string. Raises NameError if it uses an unknown name."""
    holder, names = types.SimpleNamespace(__annotations__={"it": hint}), dict(local_names)
    while True:
        try:
            return typing.get_type_hints(holder, module, names, include_extras=True)["it"]
        except NameError as error:
            if error.name in names or not _import_for_checkers(error.name, module, names):
                raise


def _import_for_checkers(name: str | None, module: dict[str, Any], names: dict[str, Any]) -> bool:
    """Run the import of one name from the module's `if TYPE_CHECKING:` block."""
    with contextlib.suppress(OSError, TypeError, KeyError, ImportError):
        tree = ast.parse(inspect.getsource(sys.modules[module["__name__"]]))
        for block in ast.walk(tree):
            if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test):
                for line in block.body:
                    imported = line.names if isinstance(line, ast.Import | ast.ImportFrom) else []
                    if name in [(each.asname or each.name).partition(".")[0] for each in imported]:
                        exec(compile(ast.Module([line], []), "<hint>", "exec"), module, names)
    return name in names


def enclosing_names(function: Callable[..., object]) -> dict[str, object]:
    """Return the local variables of enclosing functions that the function's hints refer to.

    This works only while those enclosing functions are still running.
    """
    spelled = " ".join(map(str, getattr(function, "__annotations__", {}).values()))
    wanted, found = set(re.findall(r"\w+", spelled)), dict[str, object]()
    frame, path = inspect.currentframe(), getattr(function, "__qualname__", "")
    while frame and "." in path:
        if path.startswith(f"{frame.f_code.co_qualname}."):
            found = {n: v for n, v in frame.f_locals.items() if n in wanted} | found
        frame = frame.f_back
    return found


def fields_of(kind: type) -> dict[str, Any]:
    """The hints of a model's, dataclass's, named tuple's or typed dict's fields."""
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif issubclass(kind, tuple) or typing_extensions.is_typeddict(kind):
        names = [*getattr(kind, "_fields", getattr(kind, "__annotations__", ()))]
    else:
        return {}
    hints = {}
    with contextlib.suppress(NameError, TypeError):
        hints = typing.get_type_hints(kind, include_extras=True)
    return {name: hints.get(name, Any) for name in names}


def classes_in(hint: object, seen: set[int] | None = None) -> Iterator[type]:
    """Yield the classes that a hint names, and recursively the classes of their fields."""
    if id(hint) in (seen := set() if seen is None else seen):
        return
    origin = typing.get_origin(hint)
    inner = [*typing.get_args(hint), *filter(None, [origin])]
    if isinstance(hint, type) and not origin:
        seen.add(id(hint))
        yield hint
        inner = [*fields_of(hint).values()]
    elif (target := aliased(hint)) is not hint:
        seen.add(id(hint))
        inner = [target]
    for each in inner[:1] if origin is typing.Annotated else inner:
        yield from classes_in(each, seen)


def aliased(hint: object) -> object:
    """What a `NewType`, a `TypeVar` or a `type` statement stands for."""
    if isinstance(hint, typing.TypeVar):
        return hint.__bound__ or functools.reduce(operator.or_, hint.__constraints__ or [Any])
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    is_alias = type(hint).__name__ == "TypeAliasType"
    return typing.cast(Any, hint).__value__ if is_alias else hint


def with_lists(hint: Any) -> Any:
    """Replace each iterable in a hint with `list[T]`, or Pydantic would return an iterator."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _READ_ONCE:
        return list[with_lists(arguments[0]) if arguments else Any]  # type: ignore[misc]
    if origin is typing.Literal or (changed := tuple(map(with_lists, arguments))) == arguments:
        return hint
    return functools.reduce(operator.or_, changed) if origin in UNIONS else origin[changed]


def admit_typed_dicts(hint: object) -> None:
    """Before Python 3.12, Pydantic takes only the `TypedDict` of typing_extensions."""
    for kind in classes_in(hint) if sys.version_info < (3, 12) else ():
        if typing.is_typeddict(kind) and "__get_pydantic_core_schema__" not in vars(kind):
            _add_schema(kind)


def _add_schema(kind: Any) -> None:
    fields = {
        name: hint
        if name in kind.__required_keys__ or typing.get_origin(hint) is typing.Required
        else typing.NotRequired[hint]
        for name, hint in fields_of(kind).items()
    }
    twin = typing_extensions.TypedDict(kind.__name__, fields)  # type: ignore[misc]
    twin.__doc__ = kind.__doc__
    kind.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)


def digest_of(hint: object) -> str:
    """Return a digest of a hint. It is the same in every process, until the hint is edited."""
    return digest(re.sub(r" at 0x\w+", "", repr(hint)))[:8]
