"""The types and functions that every layer shares. Nothing here does I/O."""
