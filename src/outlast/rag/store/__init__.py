"""Collections of documents, and the two indexes over their chunks."""
