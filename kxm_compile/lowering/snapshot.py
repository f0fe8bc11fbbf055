"""JSON snapshots of a workflow's sources, so that a run keeps its original definition."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.hub import lower_hub
from kxm_compile.lowering.project import lower_project
from kxm_compile.lowering.runtime import lower_runtime
from kxm_compile.model.workflow import Workflow

# An allowlist, because an unknown field could contain a misplaced secret.
_HUB_FIELDS = (
    *("id", "source", "project", "target", "event", "filter", "delivery", "ttlMs"),
    *("promptTemplate", "maxTransitions", "planHash", "reproOracle", "requirePlanHash", "stages"),
    *("subject", "onConflict", "cancelOn", "schedule"),
)


def create_snapshot(workflow: Workflow) -> dict[str, Any]:
    """Return the documents that `workflow` was lowered from, without secrets."""
    graph, project = workflow.graph, workflow.project
    raw = workflow.document.get(*graph.key_path)
    if workflow.webhook:
        return {"plane": "hub", "definition": {key: raw[key] for key in _HUB_FIELDS if key in raw}}
    files = None
    if project:
        files = {path: document.data for path, document in project.documents.items() if document}
    return {"plane": "runtime", "id": graph.id, "definition": raw, "project": files}


def restore_workflow(snapshot: Mapping[str, Any], root: Path = Path()) -> Workflow:
    """Return the workflow in `snapshot`. No rule runs, because it was valid when it was stored."""
    raw = snapshot["definition"]
    if snapshot["plane"] == "hub":
        return lower_hub(Document(raw["id"], "json", data=[raw]), 0)
    project = None
    if files := snapshot["project"]:
        documents = {path: Document(path, "yaml", data=data) for path, data in files.items()}
        project = lower_project(root, documents)
    document = Document(f".kxm/workflows/{snapshot['id']}.yaml", "yaml", data=raw)
    return lower_runtime(snapshot["id"], document, project)
