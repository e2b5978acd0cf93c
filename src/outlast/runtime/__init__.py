"""Loading a workspace, and connecting its parts."""
