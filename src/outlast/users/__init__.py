"""A person or a tenant as a whole: what is held of them, and exporting and erasing it."""
