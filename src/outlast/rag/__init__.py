"""Collections of documents: chunking, embedding, indexing and searching."""
