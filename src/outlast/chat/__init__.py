"""What every chat protocol shares: admitting a request, and turning a run into a reply."""
