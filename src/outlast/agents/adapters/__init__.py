"""Tools that are something else underneath: a child run, or a LangChain or MCP tool."""
