"""`ambient.secrets`: values that are encrypted at rest."""
