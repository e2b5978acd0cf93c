"""Loading a workspace, and wiring its parts together."""
