"""Command classes, shared options, input parsing and output for all commands."""
