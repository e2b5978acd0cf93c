"""The data plane: the ambient client, and one module for each of its members."""
