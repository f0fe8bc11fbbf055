"""The commands for hub agents: `kxm agent`, `kxm peer` and `kxm mcp`."""
