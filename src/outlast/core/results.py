"""`Result`: how the ambient client reports an expected failure without raising it."""

from dataclasses import dataclass
from typing import Generic, NoReturn, TypeAlias, TypeVar, final

from outlast.core.errors import OutlastError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@final
@dataclass(frozen=True)
class Ok(Generic[T_co]):
    data: T_co
    error: None = None

    def unwrap(self) -> T_co:
        return self.data


@final
@dataclass(frozen=True)
class Err:
    error: OutlastError
    data: None = None

    def unwrap(self) -> NoReturn:
        """Raise the error. In a step, a transient one is then retried."""
        raise self.error


Result: TypeAlias = Ok[T] | Err
"""Narrow it with `if result.error is None:` or with `match`."""
