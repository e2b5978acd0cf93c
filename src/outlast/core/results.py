"""`Result`: how the ambient client reports an expected failure without raising it."""

from dataclasses import dataclass
from typing import Generic, NoReturn, TypeAlias, TypeVar, final

from outlast.core.errors import OutlastError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@final
@dataclass(frozen=True)
class Ok(Generic[T_co]):
    """The `Result` of a call that succeeded."""

    data: T_co
    """The value that the call returned."""
    error: None = None
    """Always None, so that `result.error is None` narrows a `Result` to `Ok`."""

    def unwrap(self) -> T_co:
        """Return `data`."""
        return self.data


class _Examined(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """Read `__class__`, so that `case Err():` marks a `FailedWrite` as read."""
        return issubclass(instance.__class__, cls)


@final
@dataclass(frozen=True)
class Err(metaclass=_Examined):
    """The `Result` of a call that failed."""

    error: OutlastError
    """The failure. `error.code` says which kind it is."""
    data: None = None
    """Always None."""

    def unwrap(self) -> NoReturn:
        """Raise the error. If it is transient, the step that called this may be retried."""
        raise self.error


class FailedWrite(Err):  # type: ignore[misc]
    """An `Err` that records whether any code has read it."""

    is_read = False

    def __getattribute__(self, name: str) -> object:
        if name in ("error", "data", "__class__"):  # `isinstance` reads `__class__`.
            object.__setattr__(self, "is_read", True)
        return object.__getattribute__(self, name)


Result: TypeAlias = Ok[T] | Err
"""What a call of the ambient client returns: `Ok` with the data, or `Err` with the error.

Narrow it with `if result.error is None:` or with `match`. `unwrap()` returns the data or raises.

Example:
    ```python
    result = await ambient.secrets.get("payments_key")
    if result.error is None:
        key = result.data.reveal()
    else:
        print(result.error.code)
    ```
"""
