"""Formats client errors for users and models: the hub's message, then a hint."""

from __future__ import annotations

import os

from kxm_compile.base.errors import KxmError
from kxm_exec.base.redaction import find_secret_values, redact_text
from kxm_exec.client.hub import HubError

_HINTS = {
    "unreachable": "is the hub running? KXM_SERVER_URL sets its URL",
    "duplicate_agent_name": "set KXM_AGENT_NAME to another name, or stop the agent that has it",
    "hop_limit_reached": "this request has reached its forwarding limit, so answer it yourself",
    "workflow_forbidden": "set KXM_AGENT_NAME to the run's coordinator",
    "message_forbidden": "use the same KXM_AGENT_NAME for each call about one message",
}


def format_error_with_hints(error: KxmError) -> str:
    """Return the message of `error` followed by its hints, with secrets masked."""
    reason = f"{error} ({error.code})" if isinstance(error, HubError) else str(error)
    hints = [*getattr(error, "__notes__", ()), _HINTS.get(error.code)]
    return redact_text("; ".join(filter(None, [reason, *hints])), find_secret_values(os.environ))
