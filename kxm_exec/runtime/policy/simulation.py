"""Builds the attempt results of a simulated run."""

from __future__ import annotations

from kxm_compile.machine.simulation import simulate
from kxm_compile.model.graph import Graph, Node
from kxm_exec.runtime.journal.events import AttemptFinished, Evidence


def build_simulated_results(graph: Graph, trace: str) -> list[AttemptFinished]:
    """Return the result of each attempt under `trace`. A pass has placeholder evidence."""
    placeholders = {node.id: _build_placeholder_evidence(node) for node in graph.nodes}
    return [
        AttemptFinished(result.outcome, evidence=placeholders[step] if result.passed else {})
        for step, result in simulate(graph, trace).walk
    ]


def _build_placeholder_evidence(node: Node) -> Evidence:
    return {
        requirement.key: [f"simulated {index + 1}" for index in range(requirement.minimum)]
        for requirement in node.evidence
    }
