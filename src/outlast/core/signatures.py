"""What a function's type hints say about its input and output."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo

from outlast.core import callables, hints
from outlast.core.callables import VARIADIC
from outlast.core.codec import CONFIG, Codec, Encoded, Json, in_full, is_json, validating
from outlast.core.errors import UsageError
from outlast.core.revisions import revised
from outlast.core.threads import invoke

T = typing.TypeVar("T")

_PREFIX = "argument_"
"""A prefix for field names, so that a parameter can have a name that Pydantic reserves."""


class Typed(dict[str, Any]):
    """Arguments by name that code has given, as opposed to data from outside."""


class Signature:
    """Validates, stores and passes a function's arguments according to its type hints.

    Hints are read at first use, so a function may name a class that is defined below it.
    """

    def __init__(self, function: Callable[..., object], label: str) -> None:
        self.function = function
        self.label = label
        self._what = f"The input of the {label}"
        try:
            self._signature = callables.signature_of(function)
            self._by_keyword = callables.takes_only_keywords(function)
        except ValueError:
            problem = f"The {label} has no signature. Wrap it in a function of your own."
            raise UsageError(problem) from None
        self._local_names = hints.enclosing_names(callables.underlying(function))
        self._parameters = self._signature.parameters
        self._rest = next((p for p in self._parameters.values() if p.kind is p.VAR_KEYWORD), None)
        self._validators: dict[tuple[str, ...], Codec[BaseModel]] = {}

    def require_named_parameters(self) -> None:
        for parameter in self._parameters.values():
            is_unnamed = parameter.kind is parameter.VAR_POSITIONAL and self._rest is None
            if is_unnamed or parameter.kind is parameter.POSITIONAL_ONLY:
                raise UsageError(
                    f"The {self.label} gets its arguments by name, so it cannot take "
                    f"'{parameter}' in that form. Give it ordinary parameters."
                )

    # What the hints say.

    @cached_property
    def _hints(self) -> dict[str, Any]:
        module = getattr(callables.underlying(self.function), "__globals__", {})
        written = {name: parameter.annotation for name, parameter in self._parameters.items()}
        if not isinstance(self.function, type):
            written["return"] = self._signature.return_annotation
        try:
            return {
                name: hints.resolved(hint, module, self._local_names)
                for name, hint in written.items()
                if hint is not inspect.Parameter.empty
            }
        except (NameError, AttributeError) as error:
            raise UsageError(f"A type hint of the {self.label} is unknown: {error}.") from None

    @cached_property
    def provided(self) -> dict[str, Callable[[], object]]:
        """The parameters that no caller gives, because their class has a `__provide__`."""
        classes = {name: typing.get_origin(hint) or hint for name, hint in self._hints.items()}
        return {
            name: provide
            for name, kind in classes.items()
            if name != "return" and (provide := getattr(kind, "__provide__", None))
        }

    @cached_property
    def output(self) -> Codec[Any]:
        return Codec(self._hints.get("return", Any), f"The result of the {self.label}")

    @cached_property
    def _fields(self) -> dict[str, FieldInfo]:
        return {
            name: _field(parameter, self._hints.get(name, Any))
            for name, parameter in self._parameters.items()
            if parameter.kind not in VARIADIC and name not in self.provided
        }

    @cached_property
    def _codecs(self) -> dict[str, Codec[Any]]:
        return {
            name: Codec(
                Annotated[field.annotation, *field.metadata]
                if field.metadata
                else field.annotation,
                f"The parameter '{name}' of the {self.label}",
            )
            for name, field in self._fields.items()
        }

    @cached_property
    def _names(self) -> dict[str, str]:
        """Maps each parameter's name and alias to its name."""
        aliases = {str(field.alias): name for name, field in self._fields.items()}
        return {name: name for name in self._fields} | aliases

    def _codec(self, name: str) -> Codec[Any]:
        return self._codecs.get(name) or Codec(Any, f"The argument '{name}' of the {self.label}")

    def _key(self, name: str) -> str:
        return str(self._fields[name].alias) if name in self._fields else name

    def _model(self, names: tuple[str, ...]) -> type[BaseModel]:
        fields: dict[str, Any] = {
            _PREFIX + name: (self._fields[name].annotation, self._fields[name]) for name in names
        }
        config = CONFIG | ConfigDict(extra="allow" if self._rest else "forbid")
        try:
            return create_model("Input", __config__=config, **fields)
        except PydanticUserError:
            raise self._shapeless() from None

    def _shapeless(self) -> UsageError:
        for codec in self._codecs.values():
            codec.schema()
        return UsageError(f"A parameter of the {self.label} has a type with no JSON form.")

    def check(self, *, stores_input: bool = True) -> None:
        """Raise any error in the hints now, and not at the first call or after its effect."""
        self.output.check()
        self.schema()
        for codec in self._codecs.values() if stores_input else ():
            codec.check()

    def schema(self) -> dict[str, Json]:
        """The JSON Schema of the arguments, as one object."""
        try:
            schema = self._model((*self._fields,)).model_json_schema()
        except PydanticUserError:
            raise self._shapeless() from None
        return {key: item for key, item in schema.items() if key != "title"}

    # Validating, storing and restoring arguments.

    def validate(self, arguments: object) -> Typed:
        """Data from outside is validated. A value that is already of its type is left alone."""
        if not isinstance(arguments, dict):
            return self._completed(arguments, {})
        is_typed = isinstance(arguments, Typed)
        given: dict[str, Any] = {
            self._names.get(key) or key: value for key, value in arguments.items()
        }
        ready = {
            name: value
            for name, value in given.items()
            if (is_typed or not is_json(value, self._what)) and self._codec(name).fits(value)
            if name in self._fields or self._rest
        }
        return self._completed(given, ready)

    def _completed(self, given: Any, ready: dict[str, Any]) -> Typed:
        """Validate the arguments that are not ready, and fill in the defaults."""
        if (names := tuple(n for n in self._fields if n not in ready)) not in self._validators:
            self._validators[names] = Codec(self._model(names), self._what)
        if isinstance(given, dict):
            given = {self._key(name): value for name, value in given.items() if name not in ready}
        model = self._validators[names].decode(given)
        values = ready | {name: getattr(model, _PREFIX + name) for name in names}
        in_order = {name: values[name] for name in self._fields}
        return Typed(in_order | values | (model.model_extra or {}))

    def store(self, values: Typed, *, shows_all: bool = False) -> Encoded:
        """With `shows_all`, the JSON has every field as it is, for a person to approve."""
        each = {name: self._codec(name).store(value) for name, value in values.items()}
        json = {self._key(n): in_full(values[n]) if shows_all else e.json for n, e in each.items()}
        return Encoded.within_limit(json, {name: e.exact for name, e in each.items()}, self._what)

    def restore(self, stored: Encoded) -> Typed:
        if stored.exact is None:
            return self.validate(stored.json)
        # Match by position, because a parameter's alias may have changed since it was stored.
        given = dict(zip(stored.exact, stored.json.values(), strict=True))
        ready = {
            name: self._codec(name).restore(Encoded(given[name], exact))
            for name, exact in stored.exact.items()
            if name in self._fields or self._rest
        }
        return self._completed(given, ready)

    def revise(self, stored: Encoded, edited: Json) -> Encoded:
        """Apply a person's edit of arguments that were stored with `shows_all`."""
        if not isinstance(edited, dict):
            return self.store(self.validate(edited), shows_all=True)
        before, given = self.restore(stored), {self._names.get(k, k): v for k, v in edited.items()}
        with validating(self._what):
            ready = {
                name: revised(value, given[name], partial(self._validated, before, name))
                if given[name] != stored.json.get(self._key(name))
                else value
                for name, value in before.items()
                if name in given
            }
        return self.store(self._completed(given, ready), shows_all=True)

    def _validated(self, others: Typed, name: str, data: Json) -> object:
        return self._completed({name: data}, {n: v for n, v in others.items() if n != name})[name]

    # Calling the function.

    def bind(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """A call's arguments by name. Raises TypeError where calling the function would."""
        try:
            return self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"The {self.label} was called wrongly: {error}.") from None

    @property
    def names(self) -> list[str] | None:
        """The names of the parameters, or None if it takes any."""
        return None if self._rest else [*self._fields]

    def by_name(self, bound: Mapping[str, Any]) -> Typed:
        """Flatten the result of `bind`, so that each of the `**kwargs` is its own argument."""
        named = {n: v for n, v in bound.items() if self._parameters[n].kind not in VARIADIC}
        return Typed(named | (bound.get(self._rest.name, {}) if self._rest else {}))

    def without_defaults(self, bound: Mapping[str, Any]) -> dict[str, Any]:
        def is_default(name: str, value: object) -> bool:
            default = self._parameters[name].default
            return type(value) is type(default) and (value == default) is True

        return {name: value for name, value in bound.items() if not is_default(name, value)}

    def spellings(self, bound: Mapping[str, Any]) -> list[list[object]]:
        """Return every way to split these arguments into positional and keyword arguments."""
        whole = inspect.BoundArguments(self._signature, dict(bound))
        pairs = [*zip(self._parameters, whole.args, strict=False)]
        return [[whole.args[:n], dict(pairs[n:]) | whole.kwargs] for n in range(len(pairs) + 1)]

    def begin(self, values: Typed, function: Callable[..., T], more: tuple[object, ...] = ()) -> T:
        """Call a function of this signature. `more` are its `*args`."""
        named = values | {name: provide() for name, provide in self.provided.items()}
        if self._by_keyword:
            return function(**named)
        rest = {n: named.pop(n) for n in values if n not in self._fields}
        for name, parameter in self._parameters.items():
            if parameter.kind in VARIADIC:
                named[name] = rest if parameter is self._rest else more
        bound = inspect.BoundArguments(self._signature, named)
        return function(*bound.args, **bound.kwargs)

    async def call(
        self, values: Typed, function: Callable[..., object] | None = None, *more: object
    ) -> Any:
        """Call the function with validated arguments, or call `function` if that is given."""
        result = await self.begin(values, partial(invoke, function or self.function), more)
        return await callables.collected(result, self.label)

    def unnamed(self, bound: Mapping[str, Any]) -> tuple[object, ...]:
        """Return the `*args` from the result of `bind`."""
        kinds = ((self._parameters[name].kind, value) for name, value in bound.items())
        return next((value for kind, value in kinds if kind is VARIADIC[0]), ())


def _field(parameter: inspect.Parameter, hint: Any) -> FieldInfo:
    hints.admit_typed_dicts(hint)
    notes = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    texts = [
        text for note in notes if isinstance(text := getattr(note, "documentation", note), str)
    ]
    default = ... if parameter.default is parameter.empty else parameter.default
    stated = FieldInfo.from_annotated_attribute(hint, default)
    alias = next(a for a in (stated.validation_alias, parameter.name) if isinstance(a, str))
    own = Field(alias=alias, description=stated.description or " ".join(texts) or None)
    whole: Any = Annotated[hints.with_lists(hint), own]
    return FieldInfo.from_annotated_attribute(whole, default)
