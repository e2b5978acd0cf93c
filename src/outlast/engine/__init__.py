"""Runs, the journal, waits, leases and schedules.

Begin with `run_executor.py`, and then read `worker.py`. Features join through `run_hooks.py`.
"""
