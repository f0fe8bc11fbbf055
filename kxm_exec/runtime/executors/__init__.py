"""Executes agent calls and gates."""
