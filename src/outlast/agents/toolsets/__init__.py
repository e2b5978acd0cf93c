"""The tools that come with Outlast, and that an agent lists to have them."""
