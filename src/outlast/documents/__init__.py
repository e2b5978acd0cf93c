"""Reading the files that people have. Begin with `formats.py`."""
