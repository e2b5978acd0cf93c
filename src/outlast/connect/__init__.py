"""Call other systems through the broker. It adds the credential, so your code never sees it."""

from outlast.connect.client import call_connector, connect, connect_headers, with_connect
from outlast.connect.errors import (
    ConnectionArgumentsError,
    ConnectionAuthorizationFailedError,
    ConnectionAuthorizationRequiredError,
    ConnectionProviderError,
    ConnectionRateLimitError,
    ConnectionTimeoutError,
    ConnectorError,
)
from outlast.connect.grants import Grant

__all__ = [
    "ConnectionArgumentsError",
    "ConnectionAuthorizationFailedError",
    "ConnectionAuthorizationRequiredError",
    "ConnectionProviderError",
    "ConnectionRateLimitError",
    "ConnectionTimeoutError",
    "ConnectorError",
    "Grant",
    "call_connector",
    "connect",
    "connect_headers",
    "with_connect",
]
