"""The handler of `kxm agent worker`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import click

from kxm_compile.base.errors import KxmError
from kxm_compile.base.terminal import escape_line
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.base.directories import resolve_user_path
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.cli.framework.hub_requests import redact_secrets
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.client import Agent, Hub, HubError
from kxm_exec.client.error_hints import format_error_with_hints
from kxm_exec.harness.selection import load_harness
from kxm_exec.process.pid_files import hold_pid_file
from kxm_exec.worker.service import Worker
from kxm_exec.worker.settings import DEFAULT_TURN_TIMEOUT_MS, WorkerSettings
from kxm_exec.worker.state_store import open_state_store
from kxm_exec.worker.workspaces import RunWorkspaces


def run_worker(
    name: str,
    project: str,
    purpose: str | None,
    harness_name: str,
    model: str | None,
    fallback_models: str | None,
    tools: str | None,
    read_only: bool,
    session_isolation: str,
    no_continue: bool,
    fresh_start: bool,
    concurrency: int,
    turn_timeout_ms: int | None,
    max_cost: float | None,
    base: str | None,
    in_place: bool,
) -> None:
    """Run until a stop signal. Raises `KxmError` for invalid settings or a rejected request."""
    working_directory = resolve_user_path(os.environ.get("KXM_WORKDIR") or ".")
    settings = WorkerSettings(
        Hub.from_environment(),
        name.strip(),
        project.strip(),
        working_directory,
        load_harness(harness_name, working_directory),
        purpose=purpose,
        models=(model or None, *_split_names(fallback_models or "")),
        tools=None if tools is None else _split_names(tools),
        writes=not read_only,
        isolates_conversations=session_isolation == "workflow",
        resumes_conversations=not no_continue,
        fresh_start=fresh_start,
        concurrency=concurrency,
        turn_timeout_ms=DEFAULT_TURN_TIMEOUT_MS if turn_timeout_ms is None else turn_timeout_ms,
        max_cost=max_cost,
        base=base,
        in_place=in_place,
    )
    settings.check_prerequisites()
    for warning in settings.list_warnings():
        _write_log_line(warning)
    fields: dict[str, Any] = {
        "name": name,
        "project": project,
        "harness": harness_name,
        "workdir": str(working_directory),
    }
    description = (
        f"{project} at {settings.hub.url}; harness={harness_name}; workdir={working_directory}"
    )
    if is_dry_run():
        _report_workspaces(settings, RunWorkspaces(settings))
        text = escape_line(f"would run worker {name} in {description}")
        print_result(text, dryRun=True, **fields)
        return

    context = click.get_current_context()

    def print_online_message(agent: Agent) -> None:
        with context.scope(cleanup=False):  # Called on another thread, which has no context.
            text = escape_line(f"kxm worker {name} online in {description}")
            print_result(text, agentId=agent.id, **fields)

    workspace = HubWorkspace(get_workspace_option())
    with open_state_store(settings) as state_store, hold_pid_file(workspace, "worker", name):
        worker = Worker(settings, state_store, _write_log_line)
        _report_workspaces(settings, worker.workspaces)
        try:
            worker.run_until_signaled(print_online_message)
        except HubError as error:
            message = f"the hub rejected worker {name}: {format_error_with_hints(error)}"
            raise KxmError(error.code, message) from error


def _report_workspaces(settings: WorkerSettings, workspaces: RunWorkspaces) -> None:
    if workspaces.mode == "worktree":
        _write_log_line(f"each run gets a worktree that starts at {workspaces.base}")
    elif settings.writes and settings.concurrency > 1:
        directory = settings.working_directory
        _write_log_line(f"runs have no worktrees, so concurrent turns all write to {directory}")


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _write_log_line(message: str) -> None:
    with suppress(OSError):  # A closed terminal must not prevent a reply from being sent.
        click.echo(f"{format_iso(now_ms())} {escape_line(redact_secrets(message))}", err=True)
