"""The handler of `kxm gate github watch`."""

from __future__ import annotations

import os
import sys

import click

from kxm_compile.base.errors import KxmError
from kxm_compile.base.terminal import escape_line
from kxm_exec.cli.framework.hub_requests import (
    print_redacted_result,
    redact_secrets,
    resolve_definition_id,
    translate_hub_errors,
)
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import ExitCode
from kxm_exec.client import Hub
from kxm_exec.client.retry import Clock
from kxm_exec.client.secrets import find_signal_secret
from kxm_exec.client.transport import parse_base_url
from kxm_exec.integrations.github.api import DEFAULT_URL, PullRequest
from kxm_exec.integrations.github.checks import MAX_REQUIRED_CHECKS, parse_required_names
from kxm_exec.integrations.github.watch import TIMEOUT_SUMMARY, CheckWatcher
from kxm_exec.signing import Scope


def watch_pull_request(
    run_id: str,
    stage_id: str,
    signal_key: str,
    repository: str,
    pull_request_number: int,
    required_checks: tuple[str, ...],
    allow_skipped: bool,
    interval_ms: int,
    timeout_ms: int,
    delivery_id: str | None,
) -> None:
    """Wait for the checks and signal their result. Exits 4 after a timeout.

    Raises `KxmError` if GitHub cannot be read or the hub rejects the signal.
    """
    check_names = parse_required_names(required_checks)
    if len(check_names) > MAX_REQUIRED_CHECKS:
        raise click.UsageError(f"--required takes at most {MAX_REQUIRED_CHECKS} checks")
    scope = Scope(resolve_definition_id(), run_id, signal_key)
    secret = find_signal_secret(scope.definition_id)
    hub = Hub.from_environment()
    token = _read_github_token()
    api_url = parse_base_url(os.environ.get("GITHUB_API_URL") or DEFAULT_URL, "GITHUB_API_URL")
    clock = Clock()
    should_post = not is_dry_run()
    watcher = CheckWatcher(
        PullRequest(api_url, token, repository, pull_request_number, clock),
        hub if should_post else None,
        secret,
        scope,
        stage_id,
        check_names,
        clock,
        _print_progress,
        delivery_id,
        allow_skipped,
    )
    try:
        with translate_hub_errors("signal_failed", "signed signal failed"):
            signal = watcher.watch_checks(interval_ms / 1000, timeout_ms / 1000)
    except KxmError as error:
        if error.details.get("status") in (404, 409):
            error.code = "workflow_not_waiting"
        error.details |= {"posted": False, "skipped": False}
        raise
    has_timed_out = signal.summary == TIMEOUT_SUMMARY
    timeout_fields = {"pendingReason": watcher.pending_reason} if has_timed_out else {}
    print_redacted_result(
        signal.summary if should_post else f"would post: {signal.summary}",
        ok=not has_timed_out,
        outcome=signal.status,
        posted=should_post,
        status=signal.status,
        evidence=signal.evidence,
        deliveryId=signal.delivery_id,
        skipped=False,
        **timeout_fields,
    )
    sys.exit(ExitCode.TIMED_OUT if has_timed_out else ExitCode.OK)


def _read_github_token() -> str:
    token = os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip()
    if not token:
        message = "set GITHUB_TOKEN or GH_TOKEN to a token that can read checks"
        raise KxmError("github_auth_unavailable", message, posted=False, skipped=True)
    return token


def _print_progress(text: str) -> None:
    """Write to standard error, also under `--json`, because the result may take 30 minutes."""
    click.echo(escape_line(redact_secrets(text)), err=True)
