"""`ambient`, the client that authors call. It puts all the services in one object."""
