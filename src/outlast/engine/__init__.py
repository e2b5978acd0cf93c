"""Carrying out what bodies ask for, durably. Begin with `driver`, then read `worker`."""
