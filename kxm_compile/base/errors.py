"""Base classes of the expected errors. Any other exception is a bug."""

from __future__ import annotations

from typing import Any


class KxmError(Exception):
    """An error with a stable `code`, a readable message and machine-readable `details`."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class UsageError(KxmError):
    """The request is invalid, such as a missing setting, ambiguous name or malformed trace."""
