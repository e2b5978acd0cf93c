"""Sandboxes: a folder for each session, in which commands run isolated from everything else."""
