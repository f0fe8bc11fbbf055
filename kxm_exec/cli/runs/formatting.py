"""Formats Runtime runs as text. Control characters from agents and gates are escaped."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_controls, escape_line
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.base.units import format_duration, format_money
from kxm_exec.cli.framework.output import is_color_enabled
from kxm_exec.cli.framework.tables import format_table
from kxm_exec.queries.runtime_actions import list_next_actions
from kxm_exec.queries.runtime_models import (
    ACTIVE_STATUSES,
    AttemptDetail,
    RuntimeRunDetail,
    RunTotals,
    WorkspaceDetail,
)
from kxm_exec.runtime.journal.events import AgentCallFinished, Evidence, RouteSwitched
from kxm_exec.runtime.journal.history import TERMINAL_STATUSES

if TYPE_CHECKING:
    from kxm_exec.runtime.workspace.diffs import FileChange

MAX_NOTE_CHARACTERS = 400
_MAX_SUMMARY_CHARACTERS = 100
_MAX_VISIBLE_ATTEMPTS = 40
_MAX_VISIBLE_FILES = 20
_MAX_OUTPUT_LINES = 10
_COLORS_BY_PREFIX = {"+": "green", "-": "red", "@": "cyan"}
_LABELS_BY_EXIT_KIND = {"replied": "no outcome", "failed": "no reply", "stopped": "stopped"}


def format_run_status(run: RuntimeRunDetail) -> str:
    """Return the output of `kxm runs status`."""
    header = run.header
    attributes = [f"workflow {header.workflow_id}"]
    if run.is_simulated:
        attributes.append("simulated")
    attributes.append(f"updated {format_iso(header.updated_at_ms)}")
    lines = [
        f"run {header.id}: {header.status} ({', '.join(attributes)})",
        escape_line(f"root: {run.project_root}"),
    ]
    if run.workspace:
        lines += _format_workspace(run.workspace)
    if run.name:
        lines.append(f"name: {run.name}")
    if run.parent_run_id:
        lines.append(f"retry of: {run.parent_run_id}")
    if run.description:
        lines.append(f"description: {truncate_text(run.description)}")
    if run.prompt:
        lines.append(f"prompt: {truncate_text(run.prompt)}")
    lines += (f"parameter: {key}={truncate_text(value)}" for key, value in run.parameters.items())
    lines += ["", *_format_attempts(run), ""]
    for degradation in run.degradations:
        lines.append(
            f"degraded: `{degradation.key}` at `{degradation.step}` #{degradation.attempt},"
            f" by {degradation.user}: {truncate_text(degradation.reason)}"
        )
    for accepted in run.accepted_changes:
        paths = truncate_text(", ".join(accepted.paths))
        lines.append(f"changes accepted by {truncate_text(accepted.user)}: {paths}")
    lines += (f"note: {truncate_text(note, MAX_NOTE_CHARACTERS)}" for note in run.notes)
    lines.append(format_current_status(run))
    return "\n".join(lines)


def format_current_status(run: RuntimeRunDetail, *, has_actions: bool = True) -> str:
    """Return the lines that report the run's status, its cause and the next actions."""
    status, reason = run.header.status, run.header.reason
    result = run.current_attempt.result
    location = "" if status == "completed" else f" at `{run.current_attempt.step}`"
    reason_suffix = f" ({reason})" if reason else ""
    lines = [f"{status}{location}{reason_suffix} after {format_totals(run.totals)}"]
    if status == "completed":
        has_changes = run.workspace and run.workspace.has_changes
        return "\n".join(lines + _format_actions(run) if has_changes and has_actions else lines)
    if run.has_ended and not reason and result:
        lines.append(f"  the workflow ends there on `{result.outcome}`")
    if run.status_detail:
        lines.append(indent_text(run.status_detail))
    if status == "failed" and result and result.output.strip():
        output_tail = result.output.splitlines()[-_MAX_OUTPUT_LINES:]
        lines.append(indent_text("\n".join(output_tail), "  | "))
    if run.awaited_input and run.awaited_input.deadline_ms:
        lines.append(f"  the deadline is {format_iso(run.awaited_input.deadline_ms)}")
    for outcome, retry_count in run.remaining_retries.items():
        lines.append(f"  `{outcome}`: {_format_retries(retry_count)}")
    if status in ACTIVE_STATUSES and not run.is_driven:
        lines.append("  no process is driving it")
    if run.changed_files:
        lines.append(indent_text(format_file_changes(run.changed_files, _MAX_VISIBLE_FILES)))
    return "\n".join(lines + _format_actions(run))


def format_file_changes(files: Sequence[FileChange], max_count: int | None = None) -> str:
    """Return a line for each of the first `max_count` files, and a line with the totals."""
    if not files:
        return "no files changed"
    lines = format_table([_build_file_row(file) for file in files[:max_count]])
    if omitted_count := len(files) - len(lines):
        lines.append(f"({omitted_count} more)")
    file_count = format_count(len({file.path for file in files}), "file")
    insertion_count = sum(file.insertion_count or 0 for file in files)
    deletion_count = sum(file.deletion_count or 0 for file in files)
    return "\n".join([*lines, f"{file_count} changed, +{insertion_count} -{deletion_count}"])


def format_patch(patch: str) -> str:
    """Return `patch` for a terminal: escaped, and colored unless color is disabled."""
    lines = escape_controls(os.fsencode(patch).decode(errors="replace")).splitlines()
    if is_color_enabled(sys.stdout):
        lines = [click.style(line, fg=_COLORS_BY_PREFIX.get(line[:1])) for line in lines]
    return "\n".join(lines) or "no files changed"


def format_attempt(attempt: AttemptDetail, run_status: str) -> str:
    """Return one line for `attempt`. An unfinished attempt shows `run_status` as its outcome."""
    label = f"{attempt.sequence_number:>3}  {attempt.step} #{attempt.number}"
    duration = format_duration((attempt.ended_at_ms or now_ms()) - attempt.started_at_ms)
    result = attempt.result
    if result is None:
        status = "unfinished" if run_status in TERMINAL_STATUSES else run_status
        return f"{label}  {status}  {duration}"
    outcome = result.outcome
    if attempt.error_code:
        outcome = f"{outcome} ({attempt.error_code})" if outcome else attempt.error_code
    cells = [label, truncate_text(outcome), "reused" if attempt.is_reused else duration]
    if attempt.input_user is not None:
        cells.append(truncate_text(f"by {attempt.input_user}"))
    cells.append(truncate_text(result.summary))
    return "  ".join(filter(None, cells))


def format_call(call: AgentCallFinished) -> str:
    """Return one line for an agent call, indented below its attempt."""
    outcome = truncate_text(call.outcome or _LABELS_BY_EXIT_KIND[call.exit_kind])
    cells = [f"{call.agent} ({call.model})", outcome, format_duration(call.duration_ms)]
    if call.exit_kind != "stopped":
        cells.append(truncate_text(call.validation_error or call.summary))
    return f"       {'  '.join(cells)}".rstrip()


def format_route_switch(switch: RouteSwitched) -> str:
    """Return one line for a route switch, indented below its attempt."""
    routes = f"from `{switch.from_route}` to `{switch.to_route}`"
    return f"       {switch.agent} switched {routes} ({switch.reason})"


def format_totals(totals: RunTotals) -> str:
    """Return the running time, then the cost, tokens and unpriced call count if nonzero."""
    parts = [format_duration(totals.running_ms)]
    if totals.cost:
        parts.append(format_money(totals.cost, totals.currency))
    if totals.input_tokens or totals.output_tokens:
        parts.append(f"{totals.input_tokens:,} input and {totals.output_tokens:,} output tokens")
    if totals.unpriced_call_count:
        parts.append(f"{format_count(totals.unpriced_call_count, 'agent attempt')} unpriced")
    return ", ".join(parts)


def format_evidence(evidence: Evidence) -> Iterator[str]:
    """Yield an indented `key: value` entry for each evidence value."""
    for key, values in evidence.items():
        for value in values:
            yield indent_text(f"{key}: {value}", "    ")


def truncate_text(text: str, max_length: int = _MAX_SUMMARY_CHARACTERS) -> str:
    """Return `text` as one escaped line, truncated to `max_length` characters before escaping."""
    line = " ".join(text[: max_length * 4].split())
    return escape_line(line if len(line) <= max_length else f"{line[: max_length - 3]}...")


def indent_text(text: str, prefix: str = "  ") -> str:
    """Return `text`, escaped, with `prefix` on each line to distinguish it from kxm's output."""
    return "\n".join(prefix + line for line in escape_controls(text).strip("\n").split("\n"))


def _format_actions(run: RuntimeRunDetail) -> list[str]:
    actions = list_next_actions(run)
    width = max(len(label) for label, _ in actions) + 1
    return [f"{label + ':':<{width}} {command}" for label, command in actions]


def _build_file_row(file: FileChange) -> tuple[str, str, str]:
    path = f"{file.old_path} -> {file.path}" if file.old_path else file.path
    if file.insertion_count is None:
        return file.status, path, "binary"
    return file.status, path, f"+{file.insertion_count} -{file.deletion_count}"


def _format_workspace(workspace: WorkspaceDetail) -> Iterator[str]:
    suffix = "" if workspace.path.exists() else ", absent"
    yield escape_line(f"workspace: {workspace.path} ({workspace.mode}{suffix})")
    if workspace.branch:
        yield escape_line(f"branch: {workspace.branch}")


def _format_attempts(run: RuntimeRunDetail) -> Iterator[str]:
    omitted_count = len(run.attempts) - _MAX_VISIBLE_ATTEMPTS
    if omitted_count > 0:
        yield f"     ({format_count(omitted_count, 'earlier attempt')}: see --json)"
    for attempt in run.attempts[-_MAX_VISIBLE_ATTEMPTS:]:
        yield format_attempt(attempt, run.header.status)
        if len(attempt.calls) > 1 or not attempt.result:
            yield from map(format_call, attempt.calls)
        yield from map(format_route_switch, attempt.route_switches)


def _format_retries(retry_count: int) -> str:
    # Only a waiting run has retry counts, and other runs must not import the state machine.
    from kxm_compile.machine.retries import MAX_COUNTED_RETRIES

    if retry_count == 0:
        return "0 retries remain, so this outcome fails the run"
    if retry_count == 1:
        return "1 retry remains"
    prefix = "at least " if retry_count == MAX_COUNTED_RETRIES else ""
    return f"{prefix}{retry_count} retries remain"
