"""The handler of `kxm workflow export`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.base.directories import resolve_user_path
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.base.redaction import find_secret_values
from kxm_exec.cli.framework.hub_requests import print_redacted_result
from kxm_exec.cli.framework.json_arguments import parse_json_object
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.hub.reports.retrospective import export_retrospective, render_retrospective
from kxm_exec.queries.hub_runs import get_run


def export_run(run_id: str, snapshot_file: str | None, directory_name: str | None) -> None:
    """Write the retrospective. Raises `KxmError` if the run or the directory is invalid."""
    output_directory = _resolve_output_directory(directory_name)
    if snapshot_file:
        run, journal = _read_snapshot(snapshot_file, run_id)
    else:
        run, journal = get_run(run_id, get_workspace_option())
    timestamp = format_iso(now_ms())
    secrets = find_secret_values(os.environ)
    if is_dry_run():
        render_retrospective(run, journal, timestamp, secrets)
        print_redacted_result(f"would export {run['id']} to {output_directory}", dryRun=True)
        return
    json_path, markdown_path = export_retrospective(
        run, journal, output_directory, timestamp, secrets
    )
    print_redacted_result(
        f"exported {json_path}",
        jsonPath=str(json_path),
        mdPath=str(markdown_path),
        reviewDecision="proposed",
    )


def _resolve_output_directory(name: str | None) -> Path:
    workspace = HubWorkspace(get_workspace_option())
    directory = resolve_user_path(name) if name else workspace.retrospectives_directory
    real_assets_directory = os.path.realpath(workspace.assets_directory)
    if not Path(os.path.realpath(directory)).is_relative_to(real_assets_directory):
        message = f"{directory} is outside {workspace.assets_directory}"
        raise UsageError("output_outside_workspace_assets", message)
    return directory


def _read_snapshot(file_name: str, run_id: str) -> tuple[dict[str, Any], list[Any]]:
    if not resolve_user_path(file_name).exists():
        raise KxmError("snapshot_missing", f"{file_name} does not exist")
    snapshot = parse_json_object(f"@{file_name}", "--input", "a file that contains a JSON object")
    run = snapshot.get("run")
    id_prefixes = (run_id, f"run_{run_id}")
    if not (run_id and isinstance(run, dict) and str(run.get("id")).startswith(id_prefixes)):
        raise KxmError("run_id_mismatch", f"{file_name} does not contain the run {run_id}")
    return run, snapshot.get("journal", [])
