"""Agent tools, the MCP server, the GitHub watcher and Git exports."""
