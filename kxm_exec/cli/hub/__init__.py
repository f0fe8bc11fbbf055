"""The commands for the hub and its runs: `kxm hub` and `kxm workflow`."""
