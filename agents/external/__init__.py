"""Access for external agents: the tool server, its client, the MCP bridge and the workspace."""
