"""The questions that the command line, the viewer and the MCP server all ask of a log."""
