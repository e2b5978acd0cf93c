"""A conversation's messages, state, facts and files. Begin with `session.py`."""
