"""Errors, constants, and text, path and file helpers. Imports no other layer."""
