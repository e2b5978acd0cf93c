"""`ambient.analytics`: events that an author's code records."""
