"""The tools that come with Outlast, and those that come from other libraries."""
