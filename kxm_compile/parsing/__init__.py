"""Parses YAML and JSON, and maps key paths back to lines and columns."""
