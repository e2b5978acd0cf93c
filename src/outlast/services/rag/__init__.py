"""Documents: parsed, chunked, embedded and searched, in the workspace's own database."""
