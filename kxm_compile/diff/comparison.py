"""Compares two versions of a set of workflows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kxm_compile.analysis.upper_bounds import compute_upper_bounds
from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.paths import make_absolute
from kxm_compile.diff.behavior import compare_behavior
from kxm_compile.diff.canonical import build_workflow_fields
from kxm_compile.diff.fields import REDACTED, FieldComparer, Redactor, Subject
from kxm_compile.diff.matching import match_sides
from kxm_compile.diff.references import compare_references
from kxm_compile.diff.results import EFFECTS, Change, Comparison, RunBounds, WorkflowComparison
from kxm_compile.diff.steps import compare_steps
from kxm_compile.diff.versions import VersionEntry, load_version, pair_workflows
from kxm_compile.model.workflow import Workflow
from kxm_compile.pipeline.sources import parse_path_argument

Version = Workflow | str | os.PathLike[str]


def compare(old: Version, new: Version, id: str | None = None) -> Comparison:
    """Return the changes from `old` to `new`: each a workflow, a file or a directory.

    `id` selects one workflow. Raises `LoadError` if either version has errors, and `UsageError`
    if neither has a workflow, or none with `id`.
    """
    return compare_versions(_load_entries(old), _load_entries(new), id)


def compare_versions(
    old: Sequence[VersionEntry],
    new: Sequence[VersionEntry],
    workflow_id: str | None = None,
    redact: Redactor = str,
) -> Comparison:
    """Return `compare` for loaded versions. `redact` masks further secrets in each shown value."""
    pairs = pair_workflows(old, new)
    if not pairs:
        message = "neither version has a hub file, workflow or project"
        raise UsageError("workflow_source_required", message)
    if workflow_id is not None:
        pairs = [pair for pair in pairs if workflow_id in (w.graph.id for w in pair if w)]
        if not pairs:
            hint = format_suggestion(workflow_id, {entry.workflow.graph.id for entry in new or old})
            message = f"neither version has a workflow `{workflow_id}`; {hint}"
            raise UsageError("workflow_unknown", message)
    webhooks = filter(None, (entry.workflow.webhook for entry in (*old, *new)))
    sources = [source for webhook in webhooks for source in (webhook.secret, webhook.signal_secret)]
    literals = {source.literal for source in sources if source and source.literal}
    mask = partial(_mask_secrets, sorted(literals, key=len, reverse=True), redact)
    return Comparison(tuple(_compare_pair(*pair, mask) for pair in pairs))


def _load_entries(version: Version) -> list[VersionEntry]:
    if isinstance(version, Workflow):
        return [VersionEntry(version, Path(version.document.name))]
    path = make_absolute(parse_path_argument(version))
    return load_version([path], path)


def _mask_secrets(literals: Sequence[str], redact: Redactor, text: str) -> str:
    for literal in literals:
        text = text.replace(literal, REDACTED)
    return redact(text)


def _compare_pair(
    old: Workflow | None, new: Workflow | None, redact: Redactor
) -> WorkflowComparison:
    workflow = new or old
    assert workflow
    workflow_id, file = workflow.graph.id, workflow.document.name
    if old and new:
        old_side, new_side = match_sides(old, new)
        old, new = old_side.workflow, new_side.workflow
        comparer = FieldComparer(workflow_id, redact)
        workflow_fields = build_workflow_fields(old_side), build_workflow_fields(new_side)
        declared = [
            *compare_steps(comparer, old_side, new_side),
            *comparer.compare_fields(Subject("workflow", "the workflow"), *workflow_fields),
            *compare_references(comparer, old_side, new_side),
        ]
        changes = _merge_insertion([*compare_behavior(old_side, new_side), *declared])
    elif new:
        changes = [Change("workflow_added", "neutral", workflow_id, "the workflow was added")]
    else:
        changes = [Change("workflow_removed", "weakens", workflow_id, "the workflow was removed")]
    if not changes:
        return WorkflowComparison(workflow_id, file, old, new, ())
    changes.sort(key=lambda change: EFFECTS.index(change.effect))
    bounds = _compute_bounds(old), _compute_bounds(new)
    return WorkflowComparison(workflow_id, file, old, new, tuple(changes), *bounds)


def _merge_insertion(changes: list[Change]) -> list[Change]:
    """Return `changes`, merged into one if they are an added step and its neutral effects."""
    effects = [
        c for c in changes if c.kind.startswith(("ending_", "loop_")) and c.effect == "neutral"
    ]
    others = [change for change in changes if change not in effects]
    if [change.kind for change in others] != ["step_added"]:
        return changes
    message = "; ".join(change.message for change in (*others, *effects))
    return [others[0]._replace(message=message)]


def _compute_bounds(workflow: Workflow | None) -> RunBounds | None:
    if workflow is None:
        return None
    limits = workflow.graph.limits
    return RunBounds(
        *compute_upper_bounds(workflow), limits.max_model_cost, limits.currency or "USD"
    )
