"""`ambient.approval`: approvals that block no run."""
