"""The ASGI app that serves a runtime."""

from outlast.server.app import create_app

__all__ = ["create_app"]
