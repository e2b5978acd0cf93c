"""Loading a workspace, wiring its parts, and the operations that every front end shares."""
