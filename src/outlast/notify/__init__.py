"""Notifications. Each delivery is a system run, queued in the transaction of its event."""
