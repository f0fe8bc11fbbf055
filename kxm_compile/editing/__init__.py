"""Format-preserving edits to YAML and JSON text."""
