"""Releases of a workspace's code: storing them, deploying them, and running old ones."""
