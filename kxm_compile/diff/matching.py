"""Matches the steps, agents and models of two versions by id and alias."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kxm_compile.lowering.runtime import lower_runtime
from kxm_compile.model.aliases import AliasResolver, IdKind
from kxm_compile.model.graph import PASSED, Edge, Graph, Node
from kxm_compile.model.project import AgentDefinition, Model
from kxm_compile.model.workflow import Workflow

AliasesById = Mapping[str, Iterable[str]]


def match_ids(kind: IdKind, old: AliasesById, new: AliasesById) -> dict[str, str]:
    """Return the new id of each old id that has one. An exact match precedes an alias."""
    new_ids = {name: name for name in old if name in new}
    unmatched = {name: aliases for name, aliases in new.items() if name not in old}
    for old_id, aliases in old.items():
        if old_id not in new:
            resolver = AliasResolver(kind, unmatched)
            candidates = map(resolver.resolve_id, [old_id, *aliases])
            if new_id := next(filter(unmatched.__contains__, candidates), None):
                new_ids[old_id] = new_id
                del unmatched[new_id]
    return new_ids


@dataclass(frozen=True, slots=True)
class Side:
    """One version of a workflow, with the ids that the new version uses for its parts."""

    workflow: Workflow
    shared_steps: frozenset[str]
    """This version's ids of the steps that both versions have."""
    new_ids: Mapping[IdKind, Mapping[str, str]] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.workflow.graph

    def get_new_id(self, kind: IdKind, name: str) -> str:
        """Return the new version's id for `name`, or `name` if it has none."""
        return self.new_ids.get(kind, {}).get(name, name)

    def get_source(self, part: Graph | Node) -> Any:
        """Return the data that `part` was lowered from."""
        return self.workflow.document.get(*part.key_path)

    def get_shared_nodes(self) -> dict[str, Node]:
        """Return the nodes that both versions have, in declaration order, by new id."""
        nodes = (node for node in self.graph.nodes if node.id in self.shared_steps)
        return {self.get_new_id("step", node.id): node for node in nodes}

    def list_agents(self, node: Node) -> list[AgentDefinition]:
        """Return the definitions of the agents that `node` runs; none without a project."""
        agents = self.workflow.project.agents if self.workflow.project else {}
        return list(filter(None, map(agents.get, dict.fromkeys(node.members))))

    def is_writer(self, node: Node) -> bool:
        """Return whether an agent can modify a repository in `node`."""
        if agents := self.list_agents(node):
            return any(agent.can_write(node) for agent in agents)
        return node.runs_agents and node.has_write_access

    def resolve_target(self, target: str | Edge) -> str:
        """Return the new id of the first shared step from `target` on, or the terminal status.

        Passing over the other steps makes an insertion or a removal a single change.
        """
        visited = set()
        while True:
            if isinstance(target, Edge):
                if target.terminal_status:
                    return f"$terminal ({target.terminal_status})"
                target = target.target
            if target in self.shared_steps or target in visited:
                return self.get_new_id("step", target)
            visited.add(target)
            node = self.graph.nodes_by_id[target]
            forward_edges = (edge for edge in node.edges.values() if not edge.is_back_edge)
            if node.retry and PASSED not in node.edges:
                if node is self.graph.nodes[-1]:
                    return "$terminal (completed)"
                target = self.graph.nodes[node.index + 1].id
            else:
                target = node.edges.get(PASSED) or next(forward_edges, target)


def match_sides(old: Workflow, new: Workflow) -> tuple[Side, Side]:
    """Return both versions with their parts matched.

    A Runtime workflow without a project, such as a copy of a file, uses the other's project.
    """
    if new.project and not old.project:
        old = lower_runtime(old.graph.id, old.document, new.project)
    elif old.project and not new.project:
        new = lower_runtime(new.graph.id, new.document, old.project)
    if new.webhook:  # A stage has no aliases, not even built-in ones.
        step_ids = {name: name for name in old.graph.nodes_by_id if name in new.graph.nodes_by_id}
    else:
        step_ids = match_ids("step", _get_step_aliases(old), _get_step_aliases(new))
    new_ids: dict[IdKind, Mapping[str, str]] = {"step": step_ids}
    if old.project and new.project:
        agents = _get_file_aliases(old.project.agents), _get_file_aliases(new.project.agents)
        models = _get_file_aliases(old.project.models), _get_file_aliases(new.project.models)
        new_ids |= {"agent": match_ids("agent", *agents), "model": match_ids("model", *models)}
    return Side(old, frozenset(step_ids), new_ids), Side(new, frozenset(step_ids.values()))


def _get_step_aliases(workflow: Workflow) -> AliasesById:
    return {step["id"]: step.get("aliases", ()) for step in workflow.document.data["steps"]}


def _get_file_aliases(definitions: Mapping[str, AgentDefinition | Model | None]) -> AliasesById:
    return {
        name: definition.document.get("aliases") or ()
        for name, definition in definitions.items()
        if definition
    }
