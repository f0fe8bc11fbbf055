"""The handler of `kxm hub start`."""

import os
from pathlib import Path
from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_controls
from kxm_compile.pipeline.loading import load_hub_workflows
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.base.secret_files import add_secret_files
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.hub.model.settings import HubSettings
from kxm_exec.hub.services.notification_targets import load_targets
from kxm_exec.hub.services.tokens import resolve_shared_tokens, resolve_unsaved_tokens


def start_hub() -> None:
    """Serve until a stop signal. Raises `KxmError` for invalid settings or definitions."""
    settings = HubSettings.from_environment(os.environ)
    workflows = load_hub_workflows(add_secret_files(os.environ))
    workspace = HubWorkspace(get_workspace_option())
    storage = str(workspace.database_url or workspace.database_path or "memory")
    fields: dict[str, Any] = {
        "storage": storage,
        "workflows": [workflow.graph.id for workflow in workflows],
    }
    if workspace.database_url:
        resolve_shared_tokens(os.environ)
    if is_dry_run():
        resolve_unsaved_tokens(os.environ)
        load_targets(workspace)
        workflow_count = format_count(len(workflows), "workflow")
        text = f"would serve {workflow_count} on {settings.host}:{settings.port}; storage={storage}"
        print_result(escape_controls(text), dryRun=True, **fields)
        return

    def print_listening_message(url: str, tokens_path: Path | None) -> None:
        text = f"kxm hub listening at {url}; storage={storage}; auth=token"
        if not os.environ.get("KXM_AUTH_TOKEN", "").strip():
            text += f"\nthe admin token is in {tokens_path}"
        print_result(
            text, url=url, auth="token", tokensFile=tokens_path and str(tokens_path), **fields
        )

    if os.name != "posix":
        raise KxmError("platform_unsupported", "the hub needs Linux or macOS; on Windows, use WSL")
    # The server imports POSIX-only modules.
    from kxm_exec.hub.http.service import serve_hub

    serve_hub(workflows, os.environ, workspace, print_listening_message)
