"""The statistics of a project's runs, with renamed workflows and steps under their new ids."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base.errors import KxmError
from kxm_exec.queries.statistics import compute_statistics, list_workflow_statistics
from kxm_exec.queries.statistics_models import WorkflowStatistics
from kxm_exec.queries.statistics_samples import read_runtime_rows, read_workflow_samples

if TYPE_CHECKING:
    from kxm_compile.model.workflow import Workflow


def list_project_statistics(
    root: Path, period: range, workflow_id: str | None
) -> list[WorkflowStatistics]:
    """Return the statistics of one workflow, or of each, by id. Raises `store_damaged`."""
    statistics, merged_ids = [], set()
    for workflow in _load_workflows_with_aliases(root):
        names = {workflow.graph.id, *(workflow.document.get("aliases") or ())}
        merged_ids |= names
        if workflow_id is None or workflow_id in names:
            samples = read_workflow_samples(workflow, period=period)
            statistics += [compute_statistics(samples)] if samples else []
    rows = read_runtime_rows(root, period, [workflow_id] if workflow_id else None)
    statistics += list_workflow_statistics(row for row in rows if row[1] not in merged_ids)
    return sorted(statistics, key=attrgetter("workflow_id"))


def _load_workflows_with_aliases(root: Path) -> Iterator[Workflow]:
    """Skip a workflow that does not load: its runs then count under their stored ids."""
    loader = None
    for path in (root / ".kxm" / "workflows").glob("*.yaml"):
        with suppress(KxmError, OSError):
            # Importing the compiler takes longer than the statistics of most projects.
            if b"aliases" in path.read_bytes():
                from kxm_compile.pipeline.loading import ProjectLoader

                loader = loader or ProjectLoader(root)
                yield loader.load_workflow(path.stem)
