"""Stream JSON, as both ends of the host protocol know it. Nothing here does I/O."""
