"""Sandboxes: a folder for each session, in which commands run cut off from all else."""
