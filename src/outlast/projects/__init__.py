"""A project folder that an agent may work in, and its checkpoints."""
