"""Extracting text from PDF, Office and text files. Begin with `formats.py`."""
