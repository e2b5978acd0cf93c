"""Making a real run's case fit for git, where no erasure can reach it."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from outlast.agents.middleware.personal_data import KINDS, Finder
from outlast.core.callers import Caller
from outlast.core.codec import Json, dumps, loads
from outlast.core.redaction import redacted
from outlast.core.secrets import MASK, pattern_for
from outlast.evals.cases import Inputs

MIN_NAME = 3
"""A shorter id is replaced only where it is a whole value, since it could be any word."""

_STAND_INS: dict[str, Callable[[int], str]] = {
    "EMAIL": lambda n: f"person{n}@example.com",
    "PHONE": lambda n: f"+1 202 555 {100 + n % 100:04}",
}


def anonymised(
    inputs: Inputs, secrets: Sequence[str], finders: Sequence[tuple[str, Finder]] | None
) -> Inputs:
    """The same value gets the same stand-in everywhere, so that calls still match their recording.

    `finders` are beside the usual ones. With None, only the caller and the secrets are taken out.
    """
    caller, tenant = inputs.caller, inputs.caller.tenant if inputs.caller else inputs.tenant
    claims = [text for text in _texts(caller.claims if caller else {}) if len(text) >= MIN_NAME]
    names = {text: f"claim-{n}{'@example.com' * ('@' in text)}" for n, text in enumerate(claims, 1)}
    names |= {tenant: "tenant-1"} if tenant else {}
    names |= {caller.user: "user-1"} if caller else {}
    usual = [(kind.upper(), find) for kind, find in KINDS.items()]
    change = _Replacer(names, secrets, [] if finders is None else [*finders, *usual])
    kept = {"role", "name", "kind", "approval", "id", "tool_call_id"}
    plain = inputs.model_dump(exclude={"caller", "tenant"}, exclude_defaults=True)
    changed = {
        key: [{k: v if k in kept else change.all_in(v) for k, v in each.items()} for each in value]
        if isinstance(value, list)
        else change.all_in(value)
        for key, value in plain.items()
    }
    stand_in = caller and Caller("user-1", tenant and "tenant-1", caller.roles)
    return Inputs.model_validate(
        {**changed, "caller": stand_in, "tenant": inputs.tenant and "tenant-1"}
    )


class _Replacer:
    def __init__(
        self, names: dict[str, str], secrets: Sequence[str], finders: Sequence[tuple[str, Finder]]
    ) -> None:
        self._names, self._finders = names, finders
        self._secrets = pattern_for(secrets) if secrets else None
        long = sorted((name for name in names if len(name) >= MIN_NAME), key=len, reverse=True)
        self._any_name = (
            re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, long))})(?![^\W_])")
            if long
            else None
        )
        self._given: dict[str, str] = {}
        self._counts = defaultdict[str, Iterator[int]](lambda: itertools.count(1))

    def all_in(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._text(key): self.all_in(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self.all_in, value)]
        if type(value) is int and len(digits := str(value)) >= MIN_NAME:
            # A number that is shorter than a card's is more often an amount than a phone's.
            is_searched = len(digits) > 13 or self._is_known(digits)
            return text if is_searched and (text := self._text(digits)) != digits else value
        if not isinstance(value, str):
            return value
        with contextlib.suppress(ValueError, RecursionError):  # Escapes would hide a secret.
            if isinstance(inner := loads(value), dict | list) and not self._is_known(value):
                return value if (changed := self.all_in(inner)) == inner else dumps(changed)
        return self._text(value)

    def _is_known(self, text: str) -> bool:
        return text in self._names or bool(self._secrets and self._secrets.fullmatch(text))

    def _text(self, text: str) -> str:
        if text in self._names:
            return self._names[text]
        text = redacted(self._secrets.sub(MASK, text) if self._secrets else text)
        text = self._found_in(text)
        return (
            self._any_name.sub(lambda found: self._names[found[0]], text)
            if self._any_name
            else text
        )

    def _found_in(self, text: str) -> str:
        for kind, find in self._finders:
            pieces, at = [], 0
            for start, end in find(text):
                pieces += [text[at:start], self._stand_in(kind, text[start:end])]
                at = end
            text = "".join([*pieces, text[at:]])
        return text

    def _stand_in(self, kind: str, value: str) -> str:
        if value in self._names:
            return self._names[value]
        if value not in self._given:
            number = next(self._counts[kind])
            self._given[value] = (
                _STAND_INS[kind](number) if kind in _STAND_INS else f"{kind}_{number}"
            )
        return self._given[value]


def _texts(value: Json) -> Iterable[str]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for each in inner for text in _texts(each)]
