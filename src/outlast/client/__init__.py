"""Use an Outlast server from another program, with only its URL and a key.

This package imports only `core` and HTTP, so it loads quickly and needs no database.
"""

from outlast.client.asynchronous import AsyncClient, AsyncHandle, SessionInfo
from outlast.client.blocking import Client, Handle

__all__ = ["AsyncClient", "AsyncHandle", "Client", "Handle", "SessionInfo"]
