"""Call other systems through the broker. It adds the credential, so your code never sees it."""

from outlast.connect.authorizing import authorized
from outlast.connect.client import call_connector, connect, connect_headers, fetch, with_connect
from outlast.connect.errors import (
    ConnectionArgumentsError,
    ConnectionAuthorizationFailedError,
    ConnectionAuthorizationRequiredError,
    ConnectionProviderError,
    ConnectionRateLimitError,
    ConnectionTimeoutError,
    ConnectorError,
)
from outlast.connect.grants import Grant, Reply
from outlast.connect.paging import pages

__all__ = [
    "ConnectionArgumentsError",
    "ConnectionAuthorizationFailedError",
    "ConnectionAuthorizationRequiredError",
    "ConnectionProviderError",
    "ConnectionRateLimitError",
    "ConnectionTimeoutError",
    "ConnectorError",
    "Grant",
    "Reply",
    "authorized",
    "call_connector",
    "connect",
    "connect_headers",
    "fetch",
    "pages",
    "with_connect",
]
