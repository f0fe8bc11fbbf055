"""Identifies who sends a decision."""

import os

from kxm_compile.base.errors import KxmError


def reject_child_process(operation: str) -> None:
    """Raise `decision_forbidden` in a process that a run started."""
    if "KXM_RUN_ID" in os.environ:
        message = f"a process that a run started (it has KXM_RUN_ID set) may not {operation}"
        raise KxmError("decision_forbidden", message)


def get_user_name() -> str:
    """Return the login name, or the user id if there is none."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
