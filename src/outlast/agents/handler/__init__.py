"""The parts of `ctx` that only a hand-written handler uses."""
