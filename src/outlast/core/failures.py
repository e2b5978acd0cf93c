"""Storing exceptions as JSON, and rebuilding them with their class and fields, without pickle."""

import contextlib
import types
import typing
from collections.abc import Iterator
from typing import Any, NoReturn

from pydantic import ValidationError

from outlast.core.classes import class_at, path_of
from outlast.core.codec import Codec, Json, Record, dumps
from outlast.core.error_parts import PartReader, PartWriter, faults_of, validation_error
from outlast.core.errors import OutlastError
from outlast.core.redaction import redacted
from outlast.core.tracebacks import format_traceback

MAX_TEXT = 20_000
MAX_FIELD = 2**21
"""The most bytes that the exact form of one argument or field may have."""
MAX_NESTED = 20
"""The most exceptions that one failure keeps as causes and fields."""


class ExactFailure(Record):
    """The exact forms of an exception's parts."""

    args: list[Json] = []
    fields: dict[str, Json] = {}
    not_kept: list[str] = []
    cause: "Failure | None" = None
    validation: Json = None


class Failure(Record):
    """An exception as the journal stores it."""

    classes: list[str]
    """`module:name` of the class and then of its bases, in case the class is gone later."""
    message: str
    args: list[Json] = []
    binary: list[int] = []
    """The indexes of the args that are bytes. UnicodeDecodeError, for example, requires bytes."""
    fields: dict[str, Json] = {}
    causes: list["Failure"] = []
    """The exceptions inside an exception group."""
    traceback: str = ""
    exact: ExactFailure | None = None
    """If None, the exception is rebuilt from `args` and `fields`."""

    @property
    def kind(self) -> str:
        """The code of one of our errors, or else the name of the class."""
        code = self.fields.get("code") if self.classes[0].startswith("outlast.") else None
        return str(code or self.classes[0].rpartition(":")[2])

    @property
    def type(self) -> str:
        return self.classes[0].rpartition(":")[2].rpartition(".")[2]

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return _Recorder().failure(error, traceback_of(error))

    def exception(self) -> Exception:
        """Rebuild the exception, as the first of `classes` that exists and can be instantiated."""
        error = Exception(self.message)
        for kind in map(class_at, self.classes):
            with contextlib.suppress(Exception):
                if kind and issubclass(kind, Exception):
                    error = self._rebuild(kind)
                    break
        if self.exact and self.exact.cause:
            error.__cause__ = self.exact.cause.exception()
        return error

    def _rebuild(self, kind: typing.Type[Exception]) -> Exception:  # noqa: UP006
        if self.exact and kind is ValidationError:
            return validation_error(self.exact.validation, _reader())
        lost = self.exact.not_kept if self.exact else ()
        members: dict[str, object] = {name: _not_kept(kind, name) for name in lost}
        error, message = self._instance(kind), self.message
        if text_of(error) != message:  # The class builds its text from something that is not kept.
            members["__str__"] = lambda _: message
        if not members:
            return error
        names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
        return self._instance(type(kind.__name__, (kind,), members | names))

    def _instance(self, kind: typing.Type[Exception]) -> Exception:  # noqa: UP006
        # The author's __init__ may demand anything, so only the built-in base's is called.
        builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        args, fields = self._exact_parts(self.exact) if self.exact else self._hinted_parts(kind)
        if self.causes:
            args.append([cause.exception() for cause in self.causes])
        error: Exception = builtin.__new__(kind, *args)
        builtin.__init__(error, *args)
        for name, value in fields.items():
            object.__setattr__(error, name, value)
        return error

    def _exact_parts(self, exact: ExactFailure) -> tuple[list[object], dict[str, object]]:
        read = _reader().read
        return read(exact.args), {name: read(form) for name, form in exact.fields.items()}

    def _hinted_parts(self, kind: typing.Type[Exception]) -> tuple[list[object], dict[str, object]]:  # noqa: UP006
        args = [_BYTES.decode(arg) if n in self.binary else arg for n, arg in enumerate(self.args)]
        fields, hints = dict(self.fields), _hints(kind)
        for name in fields.keys() & hints.keys():
            with contextlib.suppress(OutlastError):
                fields[name] = Codec[Any](hints[name], name).decode(fields[name])
        return args, fields


class _Recorder:
    """Converts an exception to a `Failure`, with at most `MAX_NESTED` nested exceptions."""

    def __init__(self) -> None:
        self._room = MAX_NESTED
        self._writer = PartWriter(lambda error: self._nested(error).model_dump())

    def failure(self, error: BaseException, traceback: str = "") -> Failure:
        group = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        args, fields = error.args[:1] if group else error.args, _fields_of(error)
        kept = {name: form for name, value in fields.items() for form in self._exact(value)}
        # A rebuilt exception that is raised again may have lost fields already.
        lost = [n for n, member in vars(type(error)).items() if isinstance(member, _NotKept)]
        is_pydantic = isinstance(error, ValidationError)
        exact = ExactFailure(
            args=[next(self._exact(arg), _spelled(arg)) for arg in args],
            fields=kept,
            not_kept=[*(fields.keys() - kept.keys()), *lost],
            cause=self._nested(error.__cause__) if error.__cause__ and self._room else None,
            validation=faults_of(typing.cast(Any, error), self._writer) if is_pydantic else None,
        )
        bases = [base for base in type(error).__mro__ if issubclass(base, Exception)]
        return Failure(
            classes=[*dict.fromkeys(map(path_of, bases or [Exception]))],
            message=text_of(error),
            args=[next(_as_json(arg), _spelled(arg)) for arg in args],
            binary=[n for n, arg in enumerate(args) if isinstance(arg, bytes)],
            fields={name: data for name in kept for data in _as_json(fields[name])},
            causes=[Failure.of(member) for member in group],
            traceback=traceback,
            exact=exact,
        )

    def _nested(self, error: BaseException) -> Failure:
        if not self._room:
            raise ValueError("too many exceptions are nested")
        self._room -= 1
        return self.failure(error)

    def _exact(self, value: object) -> Iterator[Json]:
        with contextlib.suppress(Exception):
            if len(dumps(form := self._writer.write(value))) <= MAX_FIELD:
                yield form


class _NotKept(property):
    pass


def _not_kept(kind: type, name: str) -> property:
    def read(error: object) -> NoReturn:
        raise AttributeError(
            f"The field '{name}' of this {kind.__name__} was not kept when it left its step, "
            "because it cannot be stored. Read it inside the step."
        )

    return _NotKept(read)


def _reader() -> PartReader:
    return PartReader(lambda stored: Failure.model_validate(stored).exception())


def _fields_of(error: BaseException) -> dict[str, object]:
    """Return an exception's attributes, including the slots that `vars` does not show."""
    slots = {
        name: value
        for base in type(error).__mro__
        if not issubclass(BaseExceptionGroup, base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
        if (base, name) != (AttributeError, "obj")
        if (value := getattr(error, name, None)) is not None
    }
    return slots | vars(error)


def text_of(error: BaseException) -> str:
    try:
        return str(redacted(str(error)))[:MAX_TEXT]
    except Exception:
        return f"{type(error).__name__}, whose __str__ fails"


def traceback_of(error: BaseException) -> str:
    return str(redacted(format_traceback(error)))[-MAX_TEXT:]


_BYTES = Codec[Any](bytes, "An argument")
_FIELD = Codec[Any](Any, "A field")


def _spelled(value: object) -> str:
    return str(redacted(repr(value)))[:MAX_TEXT]


def _as_json(value: object) -> Iterator[Json]:
    """The value's JSON form, if it has one."""
    with contextlib.suppress(Exception):
        yield redacted(
            _FIELD.encode(redacted(value)[:MAX_TEXT] if isinstance(value, str | bytes) else value)
        )


def _hints(kind: type[Exception]) -> dict[str, object]:
    hints: dict[str, object] = {}
    for annotated in (kind.__init__, kind):
        with contextlib.suppress(NameError, TypeError):
            hints |= typing.get_type_hints(annotated)
    return hints
