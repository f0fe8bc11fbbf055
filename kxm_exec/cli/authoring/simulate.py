"""The handler of `kxm simulate`."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from kxm_compile import load
from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_compile.machine.limits import format_termination_cause
from kxm_compile.machine.simulation import Simulation, simulate
from kxm_compile.machine.trace import format_result
from kxm_compile.model.graph import Graph
from kxm_exec.cli.framework.output import ExitCode, print_result
from kxm_exec.cli.framework.workflow_argument import resolve_workflow_argument


def simulate_workflow(path: str | None, workflow_id: str | None, trace: str) -> None:
    """Print the attempts that `trace` produces, and exit 1 unless the run completes."""
    graph = load(*resolve_workflow_argument(path, workflow_id)).graph
    simulation = simulate(graph, trace)
    is_completed = simulation.status == "completed"
    print_result(
        "\n".join(map(escape_line, _format_simulation(graph, simulation))),
        ok=is_completed,
        workflow=graph.id,
        status=simulation.status,
        reason=simulation.reason,
        path=simulation.path,
        unused=simulation.unused,
    )
    sys.exit(ExitCode.OK if is_completed else ExitCode.FAILED)


def _format_simulation(graph: Graph, simulation: Simulation) -> Iterator[str]:
    width = max(map(len, simulation.path))
    attempts = zip(simulation.walk, simulation.updates, strict=True)
    for number, (entry, update) in enumerate(attempts, 1):
        annotation = "  (escalated: waits for a signal)" if update.state.escalated else ""
        edge = update.edge
        if edge and edge.is_back_edge:
            use_count = update.state.edge_counts[edge.index]
            budget = f", {use_count} of {edge.limit}" if edge.limit else ""
            annotation = f"  (back to {edge.target}{budget})"
        yield f"{number:>3}  {entry.step:<{width}}  {format_result(entry.result)}{annotation}"
    summary = f"{simulation.status} after {format_count(len(simulation.walk), 'attempt')}"
    if simulation.reason:
        last_outcome = simulation.walk[-1].result.outcome
        cause = format_termination_cause(graph, last_outcome, simulation.state)
        summary += f" ({simulation.reason}): {cause}"
    yield summary
    if simulation.unused:
        yield f"never used: {' '.join(simulation.unused)}"
