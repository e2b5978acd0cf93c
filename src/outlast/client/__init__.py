"""The client of a runtime's HTTP API. It imports only `core`, so it loads quickly."""

from outlast.client.api import AsyncClient, Client, path_segment

__all__ = ["AsyncClient", "Client", "path_segment"]
