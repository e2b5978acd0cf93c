"""Identifiers, and the rule for names that people choose."""

import hashlib
import re
import secrets
import time

from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError, UsageError

MAX_LABEL = 200

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@+=-]{0,199}")
_LABEL = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,200}")


def new_id(prefix: str) -> str:
    """A fresh id. Ids sort by the time at which they were made."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{secrets.token_hex(6)[:11]}"


def derived_id(prefix: str, *parts: object) -> str:
    """Return the same id for the same parts, so that a repeated call creates no duplicate."""
    return f"{prefix}_{digest(*parts)[:24]}"


def digest(*parts: object) -> str:
    text = "\n".join(f"{len(spelled)}:{spelled}" for spelled in map(str, parts))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def checked_name(what: str, name: str) -> str:
    """The name of an agent, tool or workflow. It has to fit a URL and a provider's tool list."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name {what}. Use up to 64 letters, digits, '_' and '-', "
            "and begin with a letter."
        )
    return name


def checked_label(what: str, text: object, code: ErrorCode = "usage_error") -> str:
    """Check a key that the caller has chosen, such as a session's name or a hook's token."""
    if not isinstance(text, str) or not _LABEL.fullmatch(text):
        problem = f"{what} must be one line of 1 to 200 characters, and {text!r:.220} is not."
        raise UsageError(problem) if code == "usage_error" else OutlastError(code, problem)
    return text


def require_not_blank(what: str, label: str, code: ErrorCode) -> None:
    """For a new key. One of only spaces could not be seen in any list."""
    if not checked_label(what, label, code).strip():
        raise OutlastError(code, f"{what} needs more than spaces.")


def checked_run_id(text: str) -> str:
    if not isinstance(text, str) or not _RUN_ID.fullmatch(text):
        raise OutlastError(
            "request_invalid",
            f"{text!r:.220} cannot be a run's id. Use up to 200 letters, digits and any of "
            "'_-.:@+=', and begin with a letter or digit.",
        )
    return text


def wait_id(run_id: str, call_id: str) -> str:
    return derived_id("wait", run_id, call_id)
