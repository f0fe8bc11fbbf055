"""Reports aliases that are shadowed by an id or by an earlier alias."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_warning
from kxm_compile.model.aliases import AliasResolver
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.pipeline.layout import ProjectLayout
from kxm_compile.pipeline.project_compiler import read_aliases


def check_workflow_aliases(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each shadowed alias of `workflow` or of its steps."""
    document = workflow.document
    steps: list[Any] = document.data["steps"]
    if any("aliases" in step for step in steps):
        resolver = AliasResolver("step", {step["id"]: step.get("aliases", ()) for step in steps})
        for node in workflow.graph.nodes:
            yield from _check_collisions(resolver, node.id, document.locate_value(*node.key_path))
    if workflow.project and "aliases" in document.data:
        yield from _check_collisions(
            _build_workflow_resolver(workflow.project), workflow.graph.id, document.locate_value()
        )


def check_project_aliases(project: Project) -> Iterator[Finding]:
    """Yield a warning for each shadowed alias of an agent or a model."""
    for name, agent in project.agents.items():
        if agent:
            yield from _check_collisions(project.agent_aliases, name, agent.document.locate_value())
    for name, model in project.models.items():
        if model:
            yield from _check_collisions(project.model_aliases, name, model.document.locate_value())


@lru_cache(maxsize=1)
def _build_workflow_resolver(project: Project) -> AliasResolver:
    files = ProjectLayout(project.root).workflows
    return AliasResolver("workflow", {name: read_aliases(path) for name, path in files.items()})


def _check_collisions(
    resolver: AliasResolver, name: str, owner_location: Location
) -> Iterator[Finding]:
    document, aliases_path = owner_location.document, (*owner_location.key_path, "aliases")
    for index, alias in enumerate(document.get(*aliases_path) or ()):
        if (resolved_id := resolver.resolve_id(alias)) != name:
            location = document.locate_value(*aliases_path, index)
            reason = (
                "an id takes precedence" if resolved_id == alias else "it declares the alias first"
            )
            yield build_warning(
                "alias_collision",
                f"`{alias}` resolves to the {resolver.kind} `{resolved_id}`, not to `{name}`: "
                f"{reason}",
                location,
                help="remove or rename the alias",
                step=name if resolver.kind == "step" else None,
                fix=Fix((Edit(location, None),), safe=True),
            )
