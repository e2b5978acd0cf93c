"""Chromium for agents: isolated contexts, each behind a proxy that applies the URL policy."""
