"""Backing up a data folder, restoring it, and holding what a restore makes unsafe."""
