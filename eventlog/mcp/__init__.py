"""A read-only MCP server, with which an agent searches its own history."""
