"""Request ids, redacted output and error translation for the commands that call a hub."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import click

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.terminal import escape_controls, escape_line
from kxm_exec.base.redaction import find_secret_values, redact_data
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.framework.output import print_result
from kxm_exec.client import HubError, Unreachable
from kxm_exec.client.error_hints import format_error_with_hints


def redact_secrets(data: Any) -> Any:
    """Return `data` without secrets. Call it before truncating or escaping, which hide matches."""
    return redact_data(data, find_secret_values(os.environ))


def print_redacted_result(text: str, /, *, ok: bool = True, **fields: Any) -> None:
    """Call `print_result` for a result that contains untrusted text."""
    print_result(escape_controls(redact_secrets(text)), ok=ok, **redact_secrets(fields))


def print_notice(text: str) -> None:
    """Print `text` to standard error, except under `--json`."""
    if not is_json_output():
        click.echo(escape_line(redact_secrets(text)), err=True)


@contextmanager
def translate_hub_errors(code: str, message_prefix: str = "") -> Iterator[None]:
    """Re-raise a client error as a `KxmError` with `code`. Its details keep the original code."""
    try:
        yield
    except (HubError, Unreachable) as client_error:
        message = format_error_with_hints(client_error)
        error = KxmError(code, f"{message_prefix}: {message}" if message_prefix else message)
        error.details = redact_secrets(client_error.details)
        error.details["code"] = client_error.code
        if isinstance(client_error, HubError):
            error.details["status"] = client_error.status
        raise error from client_error


def generate_delivery_id(prefix: str) -> str:
    return f"{prefix}{uuid4()}"


def resolve_definition_id(argument: str | None = None) -> str:
    """Return `argument` or KXM_WORKFLOW_ID. Raises `workflow_id_missing` if both are empty."""
    definition_id = (argument or os.environ.get("KXM_WORKFLOW_ID", "")).strip()
    if not definition_id:
        raise UsageError("workflow_id_missing", "set KXM_WORKFLOW_ID to the id of the definition")
    return definition_id
