"""Selects a sender's signing secret: from the hub's definitions, or else from a variable."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from kxm_compile.base.constants import FILE_VARIABLE
from kxm_compile.base.errors import UsageError
from kxm_compile.base.hub_text import trim_whitespace
from kxm_exec.base.hub_secrets import find_declared_secret


def find_start_secret(definition_id: str, environment: Mapping[str, str] = os.environ) -> str:
    """Return the definition's `secret`, or `KXM_WORKFLOW_SECRET` if none is configured here.

    Raises `UsageError` if the secret is missing.
    """
    return _find_secret(definition_id, ["secret"], "KXM_WORKFLOW_SECRET", environment)


def find_signal_secret(definition_id: str, environment: Mapping[str, str] = os.environ) -> str:
    """Return the definition's signal secret, or `KXM_WORKFLOW_SIGNAL_SECRET` without definitions.

    Raises `UsageError` if the secret is missing.
    """
    fields = ["signalSecret", "secret"]
    return _find_secret(definition_id, fields, "KXM_WORKFLOW_SIGNAL_SECRET", environment)


def _find_secret(
    definition_id: str, fields: Sequence[str], default_variable: str, environment: Mapping[str, str]
) -> str:
    secret = find_declared_secret(definition_id, fields, environment)
    secret = secret or trim_whitespace(environment.get(default_variable, ""))
    if not secret:
        hint = f"set {default_variable}, or point {FILE_VARIABLE} at the hub's definitions"
        raise UsageError("workflow_secret_missing", f"no secret to sign with: {hint}")
    return secret
