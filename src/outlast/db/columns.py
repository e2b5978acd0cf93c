"""Column types that behave alike on both databases, whatever a Python string holds."""

import re
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from outlast.core.codec import Json, dumps, loads
from outlast.core.errors import OutlastError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
"""An auto-incrementing key. SQLite increments only a column whose type is exactly INTEGER."""


class JsonText(sa.TypeDecorator[Json]):
    """JSON as ASCII text, because Postgres's own JSON types refuse NUL and lone surrogates."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Json, dialect: sa.Dialect) -> str | None:
        return None if value is None else dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Json:
        return None if value is None else loads(value)


_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")


class Prose(sa.TypeDecorator[str]):
    """Text for display or lookup.

    NUL and lone surrogates cannot be stored, so they are replaced.
    """

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.encode(errors="backslashreplace").decode().replace("\0", "\1")


class _Unstorable(OutlastError, sa.exc.DontWrapMixin):
    pass


class Label(sa.TypeDecorator[str]):
    """An id or a name. NUL and lone surrogates are refused in a write, and match no lookup."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and _NOT_TEXT.search(value):
            problem = (
                f"A name or key cannot hold a NUL or a lone surrogate, as {value!r:.200} does."
            )
            raise _Unstorable("request_invalid", problem)
        return value

    def coerce_compared_value(self, op: object, value: object) -> Prose:
        return Prose()


Bytewise = Label().with_variant(Label(collation="C"), "postgresql")
"""A label that sorts by its bytes on Postgres too, as all text does on SQLite."""

Embedding = sa.LargeBinary().with_variant(postgresql.ARRAY(sa.REAL), "postgresql")
"""An array on Postgres, so that only a database that searches vectors needs pgvector."""


class Moment(sa.TypeDecorator[datetime]):
    """A time, in microseconds since 1970."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _TICK

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _TICK
