"""Evals and backtests: trying a prompt or a model on recorded conversations, with no effect."""
