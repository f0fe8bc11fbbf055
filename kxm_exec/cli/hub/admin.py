"""Sends the requests that require the hub's admin token."""

from __future__ import annotations

from kxm_compile.base.formatting import format_count, format_list
from kxm_exec.cli.framework.hub_requests import print_redacted_result, translate_hub_errors
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.queries.hub_sources import create_admin_client


def cancel_hub_run(run_id: str, reason: str | None) -> None:
    """Fail an unfinished run. Raises `admin_token_missing` or `workflow_cancel_failed`."""
    hub = create_admin_client(get_workspace_option())
    if is_dry_run():
        print_redacted_result(f"would cancel workflow {run_id}", dryRun=True, runId=run_id)
        return
    with translate_hub_errors("workflow_cancel_failed", "workflow cancel failed"):
        run = hub.cancel(run_id, reason)["run"]
    text = f"cancelled workflow {run['id']}"
    print_redacted_result(text, runId=run["id"], status=run["status"], reason=run["reason"])


def retry_hub_run(run_id: str, stage_id: str | None) -> None:
    """Start a linked run. Raises `admin_token_missing` or `workflow_retry_failed`."""
    hub = create_admin_client(get_workspace_option())
    with translate_hub_errors("workflow_retry_failed", "workflow retry failed"):
        response = hub.retry_run(run_id, stage_id, dry_run=is_dry_run())
    if is_dry_run():
        text = f"would retry workflow {response['retryOf']} from {response['stageId']}"
        print_redacted_result(text, dryRun=True, **response)
        return
    run = response["run"]
    original_id, stage_id = run["retryOf"], run["currentStage"]
    text = f"started workflow {run['id']} at {stage_id}, as a retry of {original_id}"
    print_redacted_result(text, runId=run["id"], retryOf=original_id, stageId=stage_id)


def reload_hub() -> None:
    """Make the hub load its definitions again. Raises `admin_token_missing` or `reload_failed`."""
    hub = create_admin_client(get_workspace_option())
    with translate_hub_errors("reload_failed", "reload failed"):
        changes = hub.reload_definitions(dry_run=is_dry_run())
    verb = "would load" if is_dry_run() else "loaded"
    parts = [f"{verb} {format_count(len(changes['workflows']), 'workflow')}"]
    for kind in ("added", "changed", "removed"):
        if changes[kind]:
            parts.append(f"{kind} {format_list(changes[kind])}")
    dry_run_field = {"dryRun": True} if is_dry_run() else {}
    print_redacted_result("; ".join(parts), **changes, **dry_run_field)


def degrade_hub_quorum(
    run_id: str, stage_id: str, requirement: str, reason: str, attempt: int | None
) -> None:
    """Approve a degraded quorum. Raises `admin_token_missing` or `workflow_degradation_failed`."""
    hub = create_admin_client(get_workspace_option())
    if is_dry_run():
        print_redacted_result("would approve configured degraded quorum", dryRun=True)
        return
    with translate_hub_errors("workflow_degradation_failed", "degradation failed"):
        response = hub.degrade(run_id, stage_id, requirement, reason, attempt=attempt)
    is_duplicate = response["duplicate"]
    if is_duplicate:
        text, status = "degraded quorum was already approved", 200
    else:
        text, status = "approved configured degraded quorum", 201
    approval_id = response["approval"]["id"]
    print_redacted_result(text, status=status, duplicate=is_duplicate, approvalId=approval_id)
