"""The client protocols.

Each protocol turns requests into operations and events into frames. None imports another.
"""
