"""Connections, transactions and migrations, for SQLite and Postgres.

A query is a plain function whose first argument is a transaction. `Database` runs it.
"""
