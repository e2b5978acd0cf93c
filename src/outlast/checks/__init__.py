"""`outlast check` and `outlast doctor`. They read a workspace, and change nothing."""
