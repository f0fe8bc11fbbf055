"""Compares two versions of a set of workflows by behavior.

`comparison.compare` is the entry point, and `results` has the values that it returns.
"""
