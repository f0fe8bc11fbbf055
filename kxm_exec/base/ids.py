"""Generates random identifiers."""

import os


def generate_id(prefix: str) -> str:
    """Return `prefix`, an underscore and 32 random hexadecimal digits."""
    return f"{prefix}_{os.urandom(16).hex()}"
