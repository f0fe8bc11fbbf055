"""Formats diagnostics and graphs as text, JSON, SARIF, annotations and Markdown."""
