"""Stored objects: their names in the database, and their bytes on a disk or on S3."""
