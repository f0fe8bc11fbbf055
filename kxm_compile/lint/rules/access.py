"""Reports steps that a gate retries but that cannot modify the files that it checks."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.model.graph import PASSED, Edge, Graph, Node
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow


def check_retry_loops(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each retried step that is read-only because it omits `repositories`."""
    graph, project, document = workflow.graph, workflow.project, workflow.document
    if project is None:
        return
    for node in graph.nodes:
        if node.repositories or not node.runs_agents:
            continue
        repository = _find_writable_repository(project, node)
        if repository and (edge := _find_retry_edge(graph, node)):
            yield build_warning(
                "step_read_only",
                f"`{node.id}` is read-only because it has no `repositories`, "
                f"so its retries cannot change the files that `{edge.source}` checks",
                document.locate_value(*node.key_path, "id"),
                help=f"add `repositories: {{{repository}: write}}`, "
                f"or `{{{repository}: read}}` if it must not write",
                related=(document.locate_key(*edge.key_path, label="the gate's retry loop"),),
                step=node.id,
            )


def _find_writable_repository(project: Project, node: Node) -> str | None:
    """Return a repository that one of the step's agents could write if the step allowed it."""
    for agent in filter(None, map(project.agents.get, node.members)):
        role, tools = project.get_role(agent.id), agent.get_tool_policy(node)
        if (role and role.permission != "edit") or (tools and tools.preset == "read-only"):
            continue
        for repository in project.settings.repositories if project.settings else ():
            if agent.get_max_access(repository) == "write":
                return repository
    return None


def _find_retry_edge(graph: Graph, node: Node) -> Edge | None:
    """Return a gate's failure edge whose loop starts at `node`, or includes it and no writer."""
    for edge in graph.edges:
        gate = graph.nodes_by_id[edge.source]
        if gate.kind != "gate" or edge.outcome == PASSED or edge.outcome not in gate.outcomes:
            continue
        loop = _get_loop_steps(graph, edge)
        has_writer = any(step.runs_agents and step.has_write_access for step in loop.values())
        if node.id in loop and (node.id == edge.target or not has_writer):
            return edge
    return None


def _get_loop_steps(graph: Graph, edge: Edge) -> dict[str, Node]:
    """Return the steps on the `passed` path from the target of `edge` to its source, if any."""
    steps: dict[str, Node] = {}
    step_id = edge.target
    while step_id != edge.source:
        step = graph.nodes_by_id.get(step_id)
        if step is None or step_id in steps or PASSED not in step.edges:
            return {}
        steps[step_id] = step
        step_id = step.edges[PASSED].target
    return steps
