"""The subcommands of `kxm gate`."""
