"""Names of the environment variables that configure the hub's workflow definitions."""

from __future__ import annotations

INLINE_VARIABLE = "KXM_WEBHOOK_WORKFLOWS"
FILE_VARIABLE = "KXM_WEBHOOK_WORKFLOWS_FILE"
