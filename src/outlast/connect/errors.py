"""The errors of calls through a connection. Secrets are masked in every message."""

from outlast.core.codec import Json
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError, error_in
from outlast.core.secrets import masked


class ConnectorError(OutlastError):
    """A call through a connection failed. This is the base class of the errors in this module."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        status: int | None = None,
        url: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(code, masked(message), retry_after=retry_after)
        self.status = status
        """The HTTP status of the provider's response, if there was a response."""
        self.url = url
        """Where an operator can authorize the connection, if that is needed."""

    @property
    def details(self) -> dict[str, Json]:
        return {"status": self.status, "url": self.url, "retry_after": self.retry_after}


class ConnectionArgumentsError(ConnectorError):
    """The operation's name or its arguments are invalid. Nothing was sent."""


class ConnectionTimeoutError(ConnectorError):
    """The call timed out. It may still have had its effect."""


class ConnectionRateLimitError(ConnectorError):
    """The provider's rate limit was hit. `retry_after` is the seconds to wait, if known."""


class ConnectionProviderError(ConnectorError):
    """The provider refused the request, failed, or cannot be reached."""


class ConnectionAuthorizationRequiredError(ConnectorError):
    """The connection needs OAuth authorization. An operator, or its user, has to open `url`."""


class ConnectionAuthorizationFailedError(ConnectorError):
    """The provider refuses the credential."""


_CLASSES: dict[str, type[ConnectorError]] = {
    "connection_arguments_invalid": ConnectionArgumentsError,
    "connection_authorization_failed": ConnectionAuthorizationFailedError,
    "connection_authorization_required": ConnectionAuthorizationRequiredError,
    "connection_provider_failed": ConnectionProviderError,
    "connection_rate_limited": ConnectionRateLimitError,
    "connection_request_refused": ConnectionProviderError,
    "connection_timeout": ConnectionTimeoutError,
}


def failure(code: ErrorCode, message: str, **details: Json) -> ConnectorError:
    """Create an error of the class that belongs to the code."""
    return _CLASSES[code](code, message, **details)


def failure_in(body: Json) -> OutlastError:
    """Rebuild an error, with its class, from the body of a runtime's error response."""
    error = error_in(body)
    if error.code not in _CLASSES:
        return error
    return failure(error.code, error.message, **body["error"].get("details", {}))
