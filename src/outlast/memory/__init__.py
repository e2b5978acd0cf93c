"""The notes that an agent keeps about a person, across their sessions."""
