"""The commands for Runtime runs: `kxm run` and `kxm runs`."""
