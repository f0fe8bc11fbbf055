"""Formats hub runs as text."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from kxm_compile.base.terminal import escape_line
from kxm_exec.base.clock import format_iso
from kxm_exec.cli.framework.tables import format_table
from kxm_exec.queries.hub_models import (
    HubRunDetail,
    HubRunList,
    HubRunSummary,
    JournalEntryDetail,
    StageDetail,
)

_MAX_JOURNAL_ENTRIES = 10
_MAX_SUMMARY_CHARACTERS = 80
_SUBJECT_COLUMN = 2


def format_run_list(run_list: HubRunList) -> str:
    """Return the output of `kxm workflow list`."""
    lines = [f"{len(run_list.runs)} workflow(s)"]
    if run_list.runs:
        rows = [["RUN", "DEFINITION", "SUBJECT", "STATUS", "UPDATED", "WHERE"]]
        rows += map(_build_list_row, run_list.runs)
        if not any(run.subject for run in run_list.runs):
            for row in rows:
                del row[_SUBJECT_COLUMN]
        lines += format_table(rows)
    if omitted_count := run_list.omitted_count:
        lines.append(f"{omitted_count} older finished run(s) not shown; raise --limit to list them")
    if run_list.damaged_count:
        lines.append(f"store_damaged: skipped {run_list.damaged_count} unreadable run(s)")
    return "\n".join(lines)


def format_run_detail(run: HubRunDetail) -> str:
    """Return the output of `kxm workflow get`."""
    sections = [_format_overview(run), _format_stages(run.summary.stages)]
    if run.summary.current_stage:
        sections.append(_format_current_stage(run, run.summary.current_stage))
    if run.journal:
        sections.append(_format_journal(run.journal))
    return "\n\n".join("\n".join(lines) for lines in sections)


def _build_list_row(run: HubRunSummary) -> list[str]:
    header = run.header
    progress = _format_progress(run)
    if run.harness_error:
        progress += f"; {_truncate_summary(run.harness_error.summary)}"
    updated_at = _format_timestamp(header.updated_at_ms)
    subject = _truncate_summary(run.subject or "-")
    return [header.id, header.workflow_id, subject, run.activity, updated_at, progress]


def _format_progress(run: HubRunSummary) -> str:
    stage, stage_count = run.current_stage, len(run.stages)
    if run.header.status == "queued":
        return "behind an earlier run for its subject"
    if stage and run.awaited_input:
        return f"{stage.id} waits for {run.awaited_input.signal}"
    if stage:
        return f"at {stage.id}, stage {run.stages.index(stage) + 1} of {stage_count}"
    passed_count = sum(stage.status == "passed" for stage in run.stages)
    prefix = f"{run.header.reason}; " if run.header.reason else ""
    return f"{prefix}{passed_count} of {stage_count} stages passed"


def _format_overview(run: HubRunDetail) -> list[str]:
    header = run.header
    rows = [
        ("definition", f"{header.workflow_id}, in project {run.project}"),
        ("status", f"{run.summary.activity}: {_format_progress(run.summary)}"),
        ("coordinator", run.coordinator),
        ("started", f"{_format_timestamp(header.created_at_ms)}, by delivery {run.delivery_id}"),
        ("updated", _format_timestamp(header.updated_at_ms)),
    ]
    record = run.summary.record
    if run.summary.subject:
        rows.insert(0, ("subject", run.summary.subject))
    if "retryOf" in record:
        rows.append(("retry of", record["retryOf"]))
    if record.get("cost"):
        rows.append(("cost", f"${record['cost']:.2f}"))
    if error := run.summary.harness_error:
        rows += [("error", error.summary), ("cause", error.details or "unknown")]
    return [f"workflow {escape_line(header.id)}", *format_table(rows, "  ")]


def _format_stages(stages: Sequence[StageDetail]) -> list[str]:
    rows = [("STAGE", "STATUS", "ATTEMPTS", "SUMMARY")]
    for stage in stages:
        attempts = f"{stage.finished_attempt_count} of {stage.max_attempts}"
        rows.append((stage.id, stage.status, attempts, _truncate_summary(stage.summary)))
    return format_table(rows, "  ")


def _format_current_stage(run: HubRunDetail, stage: StageDetail) -> list[str]:
    rows = [("instructions", stage.instructions)]
    rows += [("missing evidence", key) for key in stage.missing_evidence_keys]
    for quorum in stage.unmet_quorums:
        replies = f"{quorum.reply_count} of {quorum.required_count} replies"
        agent_names = ", ".join(quorum.eligible_agents)
        rows.append(("missing evidence", f"{quorum.key} ({replies}, from {agent_names})"))
    if awaited_input := run.awaited_input:
        signal_key, deadline_ms = awaited_input.signal, awaited_input.deadline_ms
        assert signal_key and deadline_ms  # A hub wait always has both.
        argv = ["kxm", "gate", "signal", run.header.id, signal_key, "passed", "SUMMARY"]
        argv += [f"{key}=VALUE" for key in awaited_input.evidence_keys]
        command = f"KXM_WORKFLOW_ID={shlex.quote(run.header.workflow_id)} {shlex.join(argv)}"
        rows += [
            ("waiting for", f"{signal_key}: {run.wait_summary}"),
            ("fails at", _format_timestamp(deadline_ms)),
            ("to answer", command),
        ]
    title = f"{stage.id}, attempt {stage.finished_attempt_count + 1} of {stage.max_attempts}"
    return [escape_line(title), *format_table(rows, "  ")]


def _format_journal(journal: Sequence[JournalEntryDetail]) -> list[str]:
    rows = []
    for entry in journal[-_MAX_JOURNAL_ENTRIES:]:
        timestamp = _format_timestamp(entry.created_at_ms)
        summary = _truncate_summary(entry.summary)
        rows.append((timestamp, entry.category, entry.stage_id or "-", summary))
    title = "journal"
    if len(journal) > len(rows):
        title += f", the last {len(rows)} of {len(journal)} entries (--json has all)"
    return [title, *format_table(rows, "  ")]


def _format_timestamp(timestamp_ms: int) -> str:
    without_milliseconds, _, _ = format_iso(timestamp_ms).partition(".")
    return f"{without_milliseconds}Z"


def _truncate_summary(text: str) -> str:
    line = " ".join(text.split())
    if len(line) <= _MAX_SUMMARY_CHARACTERS:
        return line
    return f"{line[: _MAX_SUMMARY_CHARACTERS - 3]}..."
