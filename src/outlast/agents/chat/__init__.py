"""Matching what a chat client sends with what its session has."""
