"""API keys, sign-ins and rate limits."""
