"""The hub's records, definitions, settings and errors."""
