"""`ambient`, the client that authors call. It is made of the services and features below it."""
