"""Discovers sources, compiles them, and loads workflows."""
