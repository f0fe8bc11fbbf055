"""Clocks, ids, files, redaction and SQLite. Imports no other layer."""
