"""The parts of the Stream JSON host protocol that both ends share. Nothing here does I/O."""
