"""Middleware: the interface, the chains that apply it, and those that Outlast ships."""
