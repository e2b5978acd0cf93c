"""Chromium for agents: isolated contexts, each behind a gate that applies the address rules."""
