"""Makes one delivery attempt. It blocks, so callers run it outside the path of a run."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kxm_compile.base.errors import KxmError
from kxm_exec.notifications.targets import NotificationTarget
from kxm_exec.process import build_child_environment, find_program, run_process

DELIVERY_TIMEOUT_SECONDS = 30
MAX_ERROR_TAIL_LENGTH = 500


def find_target_error(
    target: NotificationTarget, cwd: Path, environment: Mapping[str, str] = os.environ
) -> str | None:
    """Return why nothing can be delivered to `target`, or None. Nothing is sent."""
    if target.url_variable is None:
        if find_program(target.argv[0], cwd, environment):
            return None
        return f"the `notify` program `{target.argv[0]}` was not found"
    url = environment.get(target.url_variable, "").strip()
    if not url:
        return f"the `notify` variable {target.url_variable} is not set"
    if not _is_http_url(url):
        return f"the `notify` variable {target.url_variable} must be an http(s) URL without a user"
    return None


def deliver_notification(
    target: NotificationTarget,
    payload: Mapping[str, Any],
    cwd: Path,
    environment: Mapping[str, str] = os.environ,
) -> str | None:
    """Send `payload`, from `Notification.to_json`. Return None on success, or else the error.

    The error contains no more of a URL than its host.
    """
    if target_error := find_target_error(target, cwd, environment):
        return target_error
    body = json.dumps(payload) + "\n"
    try:
        if target.url_variable:
            error = _post_body(environment[target.url_variable].strip(), body)
        else:
            error = _run_command(target, body, cwd, environment)
    except (KxmError, OSError) as exception:
        error = str(exception)
    return error and f"cannot notify {target}: {error}"


def _post_body(url: str, body: str) -> str | None:
    from kxm_exec.client.transport import open_request

    headers = {"content-type": "application/json"}
    with open_request("POST", url, headers, body.encode(), DELIVERY_TIMEOUT_SECONDS) as response:
        return None if 200 <= response.status < 300 else f"HTTP status {response.status}"


def _run_command(
    target: NotificationTarget, body: str, cwd: Path, environment: Mapping[str, str]
) -> str | None:
    result = run_process(
        target.argv,
        cwd=cwd,
        environment=build_child_environment({}, environment),
        stdin=body,
        timeout_ms=DELIVERY_TIMEOUT_SECONDS * 1000,
        merge_stderr=True,
    )
    if result.succeeded:
        return None
    output_tail = result.stdout.strip()[-MAX_ERROR_TAIL_LENGTH:]
    return f"it {result}: {output_tail}" if output_tail else f"it {result}"


def _is_http_url(url: str) -> bool:
    # `http.client` would quote the path in its error for a space or a control character.
    if not (url.isascii() and url.isprintable()) or " " in url:
        return False
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and parts.username is None
