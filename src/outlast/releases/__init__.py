"""Versions of a workspace's code."""
