"""Config, secrets, prompts, storage, approvals and the author's database.

`platform.py` holds a process's connections, and `service.py` wraps each call that authors make.
"""
