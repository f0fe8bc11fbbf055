"""The hub operations that agents call, through MCP or as commands."""
