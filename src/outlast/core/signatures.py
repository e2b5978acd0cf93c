"""What a function's type hints say about its input and output."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from outlast.core.codec import CONFIG, Codec, Json
from outlast.core.errors import UsageError
from outlast.core.threads import invoke

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Signature:
    """Hints are read at first use, so a function may name a class that is defined below it."""

    def __init__(self, function: Callable[..., object], label: str) -> None:
        self.function = function
        self.label = label
        self._signature = inspect.signature(function)

    def require_named_parameters(self) -> None:
        for parameter in self._signature.parameters.values():
            if parameter.kind in (*_VARIADIC, parameter.POSITIONAL_ONLY):
                raise UsageError(
                    f"The {self.label} gets its arguments by name, so it cannot take "
                    f"'{parameter}' in that form. Give it ordinary parameters."
                )

    @cached_property
    def _hints(self) -> dict[str, object]:
        try:
            return typing.get_type_hints(self.function, include_extras=True)
        except NameError as error:
            raise UsageError(f"A type hint of the {self.label} is unknown: {error}.") from None

    @cached_property
    def provided(self) -> dict[str, Callable[[], object]]:
        """The parameters that no caller gives, because their class has a `__provide__`."""
        hints = {name: typing.get_origin(hint) or hint for name, hint in self._hints.items()}
        return {
            n: p
            for n, hint in hints.items()
            if n != "return" and (p := getattr(hint, "__provide__", None))
        }

    @cached_property
    def output(self) -> Codec[Any]:
        return Codec(self._hints.get("return", Any), f"The result of the {self.label}")

    @cached_property
    def _model(self) -> type[BaseModel]:
        # Aliases let a parameter have a name that a model's field cannot, such as `schema`.
        fields: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind not in _VARIADIC and name not in self.provided:
                hint = typing.Annotated[self._hints.get(name, Any), Field(alias=name)]  # type: ignore[valid-type]
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"argument_{name}"] = (hint, default)
        try:
            return create_model("Input", __config__=CONFIG | ConfigDict(extra="forbid"), **fields)
        except PydanticUserError:
            raise self._shapeless() from None

    def _shapeless(self) -> UsageError:
        for name, hint in self._hints.items():
            Codec[Any](hint, f"The parameter '{name}' of the {self.label}").schema()
        return UsageError(f"A parameter of the {self.label} has a type with no JSON form.")

    def check(self) -> None:
        """Raise now what the hints would raise at the first call."""
        self.output.schema()
        self.schema()

    @cached_property
    def _input(self) -> Codec[BaseModel]:
        return Codec(self._model, f"The input of the {self.label}")

    def schema(self) -> dict[str, Json]:
        """The JSON Schema of the arguments, as one object."""
        try:
            schema = self._model.model_json_schema()
        except PydanticUserError:
            raise self._shapeless() from None
        return {key: item for key, item in schema.items() if key != "title"}

    def encode(self, arguments: object) -> dict[str, Json]:
        """Validate arguments by name, and give their JSON with the defaults filled in."""
        return dict(self._input.encode(arguments))

    def decode(self, arguments: object) -> dict[str, Any]:
        """Validate arguments by name, and give them in their hinted types."""
        return {name.removeprefix("argument_"): v for name, v in self._input.decode(arguments)}

    def bind(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """A call's arguments by name. Raises TypeError where calling the function would."""
        try:
            return self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"The {self.label} was called wrongly: {error}.") from None

    async def call(self, arguments: Mapping[str, object]) -> Any:
        """Call the function with validated arguments."""
        parameters = self._signature.parameters
        rest = {
            n: arguments[n] for n, p in parameters.items() if p.kind in _VARIADIC and n in arguments
        }
        named = self.decode({n: v for n, v in arguments.items() if n not in rest})
        named |= {name: provide() for name, provide in self.provided.items()}
        bound = inspect.BoundArguments(self._signature, {**named, **rest})
        return await invoke(self.function, *bound.args, **bound.kwargs)
