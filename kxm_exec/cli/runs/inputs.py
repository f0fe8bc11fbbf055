"""Sends a decision, a signal or a degradation to a Runtime run."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_compile.base.terminal import escape_controls
from kxm_compile.machine.evidence import merge_evidence
from kxm_exec.cli.framework.evidence_arguments import parse_evidence_arguments
from kxm_exec.cli.framework.output import ExitCode
from kxm_exec.cli.runs.formatting import format_current_status
from kxm_exec.cli.runs.mutation import confirm_target, open_run, print_run_result
from kxm_exec.queries.runtime_actions import get_rejection_outcome
from kxm_exec.queries.runtime_replay import predict_state
from kxm_exec.queries.runtime_runs import build_run_detail, get_awaited_input
from kxm_exec.runtime import Run

_TERMINATION_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.02


def approve_run(
    run_id: str,
    evidence_arguments: Sequence[str],
    outcome: str | None,
    reason: str,
    step: str | None,
    attempt: int | None,
) -> None:
    """Record `outcome`, by default `passed`. Raises the errors of `Run.decide`."""
    run = open_run(run_id)
    _record_decision(run, outcome or "passed", reason, evidence_arguments, step, attempt)


def reject_run(
    run_id: str,
    evidence_arguments: Sequence[str],
    outcome: str | None,
    reason: str,
    step: str | None,
    attempt: int | None,
) -> None:
    """Record `outcome`, by default a rejection. Raises `outcome_unknown` if there is none."""
    run = open_run(run_id)
    awaited_input = get_awaited_input(run.history)
    current_step = run.history.current_attempt.step
    if (
        step in (None, current_step)
        and awaited_input
        and not awaited_input.signal
        and awaited_input.outcomes == ("passed",)
    ):
        message = f"`{current_step}` declares only `passed`, so it cannot be rejected"
        raise KxmError("outcome_unknown", f"{message}; to end the run: kxm runs cancel {run.id}")
    outcome = outcome or get_rejection_outcome(awaited_input)
    _record_decision(run, outcome, reason, evidence_arguments, step, attempt)


def signal_runtime_run(
    run_id: str,
    signal_key: str,
    outcome: str,
    summary: str,
    evidence_arguments: Sequence[str],
    delivery_id: str | None,
    step: str | None,
    attempt: int | None,
) -> None:
    """Record a signal. Raises the errors of `Run.signal`, except under `--dry-run`."""
    run = open_run(run_id)
    evidence = merge_evidence(parse_evidence_arguments(evidence_arguments))

    def send_signal(step: str | None, attempt: int | None) -> bool:
        return run.signal(
            signal_key, outcome, summary, evidence, delivery=delivery_id, step=step, attempt=attempt
        )

    if run.is_dry_run:
        # A dry run succeeds even before the run waits, so that it shows which plane has the run.
        text, error_code = "would post signal to KXM run", None
        try:
            send_signal(step, attempt)
        except KxmError as error:
            text += f"\nit would currently be rejected: {escape_controls(str(error))}"
            error_code = error.code
        print_run_result(run, text, evidence=evidence, refusal=error_code)
        return
    try:
        is_new = send_signal(step, attempt)
    except KxmError as error:
        is_new = send_signal(*confirm_target(run, outcome, error))
    verb = "posted" if is_new else "had already posted"
    _resume_after_input(run, f"{verb} signal to KXM run {run.id}", duplicate=not is_new)


def degrade_runtime_quorum(
    run_id: str, step: str, requirement: str, reason: str, attempt: int | None
) -> None:
    """Approve a degraded quorum. Raises the errors of `Run.degrade`."""
    run = open_run(run_id)
    is_new = run.degrade(step, requirement, reason, attempt=attempt)
    if not is_new:
        text = "degraded quorum was already approved"
    elif run.is_dry_run:
        text = "would approve configured degraded quorum"
    else:
        text = "approved configured degraded quorum"
    print_run_result(run, text, duplicate=not is_new)


def _record_decision(
    run: Run,
    outcome: str,
    reason: str,
    evidence_arguments: Sequence[str],
    step: str | None,
    attempt: int | None,
) -> None:
    hint = "pass a reason with --reason, and quote text that contains spaces"
    evidence = merge_evidence(parse_evidence_arguments(evidence_arguments, hint))
    try:
        run.decide(outcome, reason, evidence, step=step, attempt=attempt)
    except KxmError as error:
        step, attempt = confirm_target(run, outcome, error)
        run.decide(outcome, reason, evidence, step=step, attempt=attempt)
    decision = f"`{outcome}` for `{run.history.current_attempt.step}` of run {run.id}"
    if not run.is_dry_run:
        _resume_after_input(run, f"recorded {decision}")
        return
    text = f"would record {decision}"
    next_state = predict_state(run.workflow.graph, run.history, outcome)
    if not next_state.is_running:
        text += f", which ends the run as {next_state.status}"
    print_run_result(run, text)


def _resume_after_input(run: Run, text: str, **fields: Any) -> None:
    """Start a background driver. If the input ends the run, wait for that and report it."""
    attempt = run.history.current_attempt
    should_wait = False
    if attempt.received_input and not attempt.result:
        outcome = attempt.received_input.outcome
        should_wait = not predict_state(run.workflow.graph, run.history, outcome).is_running
    run.detach()
    # The timeout is for a suspended driver, which applies the stored input when it resumes.
    deadline = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
    while should_wait and attempt.ended_at is None and time.monotonic() < deadline:
        should_wait = run.is_driven
        time.sleep(_POLL_INTERVAL_SECONDS)
        run.refresh()
    if not run.history.has_ended:
        print_run_result(run, f"{text}\nfollow it: kxm runs drive {run.id} --wait", **fields)
        return
    # A declared terminal is the requested result. An exceeded limit is not.
    ok = not run.reason or bool(fields.get("duplicate"))
    status_text = format_current_status(build_run_detail(run))
    print_run_result(run, f"{text}; the run has ended\n{status_text}", ok=ok, **fields)
    if not ok:
        sys.exit(ExitCode.FAILED)
