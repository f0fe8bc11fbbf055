"""Sends the signed requests that start a hub run and that signal a waiting one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.hub_text import normalize_evidence_key
from kxm_exec.cli.framework.evidence_arguments import parse_evidence_arguments
from kxm_exec.cli.framework.hub_requests import (
    generate_delivery_id,
    print_notice,
    print_redacted_result,
    resolve_definition_id,
    translate_hub_errors,
)
from kxm_exec.cli.framework.json_arguments import parse_json_object
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.client import Hub
from kxm_exec.client.secrets import find_signal_secret, find_start_secret
from kxm_exec.queries.models import HUB_SIGNAL_STATUSES
from kxm_exec.signing import Scope


def start_hub_run(
    definition: str | None, payload: str, delivery_id: str | None, event: str | None
) -> None:
    """Deliver `payload`. Raises `workflow_start_failed` if the request fails."""
    definition_id = resolve_definition_id(definition)
    body = parse_json_object(payload, "--payload")
    if event and body.get("event") is None:
        body["event"] = event
    hub = Hub.from_environment()
    secret = find_start_secret(definition_id)
    delivery_id = delivery_id or generate_delivery_id("cli-")
    fields: dict[str, Any] = {"definitionId": definition_id, "deliveryId": delivery_id}
    if is_dry_run():
        print_redacted_result(f"would start workflow {definition_id}", dryRun=True, **fields)
        return
    with translate_hub_errors("workflow_start_failed", "workflow start failed"):
        response = hub.start(
            definition_id, body, secret=secret, delivery_id=delivery_id, event=event
        )
    if not response:
        print_redacted_result("started workflow accepted", status=204, duplicate=False, **fields)
        print_notice("no run was started: the payload does not match the event or the filter")
        return
    run_id, is_duplicate = response["runId"], response["duplicate"]
    text = f"started workflow {run_id}"
    if response.get("conflict"):
        text, fields["conflict"] = f"workflow {run_id} is unfinished for this subject", True
    elif cancelled_ids := response.get("cancelled"):
        text, fields["cancelled"] = f"cancelled workflow {', '.join(cancelled_ids)}", cancelled_ids
    elif not run_id:
        text = "no run was cancelled"
    print_redacted_result(
        text,
        **fields,
        status=202 if "run" in response else 200,
        runId=run_id,
        duplicate=is_duplicate,
    )
    if is_duplicate and run_id:
        print_notice("this delivery is a duplicate, so the id is that of the existing run")


def signal_hub_run(
    run_id: str,
    signal_key: str,
    status: str,
    summary: str,
    evidence_arguments: Sequence[str],
    delivery_id: str | None,
    step: str | None,
    attempt: int | None,
) -> None:
    """Post a signal. Raises `signal_failed` if the request fails."""
    scope = Scope(resolve_definition_id(), run_id, signal_key)
    if status not in HUB_SIGNAL_STATUSES:
        hint = format_suggestion(status, HUB_SIGNAL_STATUSES)
        message = f"`{status}` is not a status of a hub run; {hint}"
        raise UsageError("invalid_signal_status", message)
    if attempt is not None:
        raise UsageError("usage_error", "--attempt requires a Runtime run; use --delivery-id")
    if step is not None:
        # The hub rejects a signal whose `workflow.stage` is not the waiting stage.
        evidence_arguments = [*evidence_arguments, f"workflow.stage={step}"]
    evidence = _build_signal_evidence(evidence_arguments)
    hub = Hub.from_environment()
    secret = find_signal_secret(scope.definition_id)
    delivery_id = delivery_id or generate_delivery_id("cli-signal:")
    if is_dry_run():
        print_redacted_result(
            "would post signed signal", dryRun=True, deliveryId=delivery_id, evidence=evidence
        )
        return
    with translate_hub_errors("signal_failed", "signed signal failed"):
        receipt = hub.signal(
            scope, status, summary, evidence, secret=secret, delivery_id=delivery_id
        )
    print_redacted_result("posted signed signal", outcome=status, deliveryId=delivery_id, **receipt)


def _build_signal_evidence(arguments: Sequence[str]) -> dict[str, str]:
    """A hub signal has one value for each normalized key."""
    evidence: dict[str, str] = {}
    for name, values in parse_evidence_arguments(arguments).items():
        key = normalize_evidence_key(name)
        if key in evidence or len(values) > 1:
            raise UsageError("invalid_evidence", f"the evidence key `{key}` is given twice")
        evidence[key] = values[0]
    return evidence
