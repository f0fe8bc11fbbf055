"""The handler of `kxm compile`."""

from __future__ import annotations

import json

from kxm_compile import load
from kxm_compile.reporting.graph_json import GRAPH_SCHEMA, serialize_workflow
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.framework.workflow_argument import resolve_workflow_argument


def print_compiled_graph(path: str | None, workflow_id: str | None) -> None:
    """Print the workflow's graph as JSON. Raises `LoadError` if the workflow is invalid."""
    graph = serialize_workflow(load(*resolve_workflow_argument(path, workflow_id)))
    print_result(json.dumps({"schema": GRAPH_SCHEMA, **graph}, indent=2), **graph)
