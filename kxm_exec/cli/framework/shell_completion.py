"""Completes workflows, steps and runs in the shell, by the name of a command's parameter."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from kxm_compile.base.errors import KxmError
from kxm_compile.base.paths import find_project_root

_MAX_RUN_COUNT = 50


def complete_parameter(name: str, context: click.Context, prefix: str) -> list[CompletionItem]:
    """Return the values of the parameter `name` that start with `prefix`."""
    try:
        items = [item for item in _list_items(name, context) if item.value.startswith(prefix)]
    except (KxmError, OSError):
        items = []  # An error message would corrupt the command line.
    if name in ("path", "paths") and not items:
        return [CompletionItem(prefix, type="file")]
    return items


def _list_items(name: str, context: click.Context) -> Iterable[CompletionItem]:
    if name == "run_id":
        is_hub_run = context.parent is not None and context.parent.command.name == "workflow"
        return [] if is_hub_run else _list_runs()
    if name == "step":
        return map(CompletionItem, _list_steps(context))
    root = find_project_root(Path())
    paths = sorted(root.glob(".kxm/workflows/*.yaml")) if root else []
    return [CompletionItem(path.stem) for path in paths]


def _list_runs() -> list[CompletionItem]:
    from kxm_exec.queries.runtime_models import RuntimeRunSummary
    from kxm_exec.queries.runtime_runs import list_run_summaries
    from kxm_exec.runtime import Runtime

    runs = list_run_summaries(Runtime(read_only=True), _MAX_RUN_COUNT).runs
    headers = [run.header for run in runs if isinstance(run, RuntimeRunSummary)]
    return [
        CompletionItem(header.id, help=f"{header.workflow_id}: {header.status}")
        for header in headers
    ]


def _list_steps(context: click.Context) -> list[str]:
    """Return the steps of the run on the command line, or else of the default workflow."""
    from kxm_compile.pipeline.loading import load
    from kxm_exec.runtime import Runtime

    # While an option lacks its value, Click leaves the positional arguments in `args`.
    run_id = context.params.get("run_id") or next(iter(context.args), None)
    if run_id:
        return list(Runtime(read_only=True).open(run_id, adopt=False).workflow.graph.nodes_by_id)
    return list(load(find_project_root(Path()) or Path()).graph.nodes_by_id)
