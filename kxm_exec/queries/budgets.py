"""How much of each of its limits a run has used."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from kxm_compile.forecast.spending import SpendingLimits
from kxm_compile.machine import State
from kxm_compile.model.graph import Graph
from kxm_compile.model.workflow import Workflow
from kxm_exec.queries.runtime_models import RunTotals


class Budget(NamedTuple):
    label: str
    """A name in it is enclosed in backticks."""
    used: float
    limit: float
    unit: Literal["count", "cost", "ms"] = "count"

    @property
    def remaining(self) -> float:
        return max(self.limit - self.used, 0)


def list_count_budgets(graph: Graph, state: State) -> list[Budget]:
    """Return the limits on transitions, and on the attempts of each step that can be repeated."""
    budgets = []
    if limit := graph.limits.max_transitions:
        budgets.append(Budget("Transitions", sum(state.edge_counts), limit))
    for node in graph.nodes:
        if node.max_attempts > 1:
            attempt_count = state.attempt_counts[node.index]
            budgets.append(Budget(f"`{node.id}` attempts", attempt_count, node.max_attempts))
        if node.max_transitions:
            use_count = sum(state.edge_counts[edge.index] for edge in node.edges.values())
            budgets.append(Budget(f"`{node.id}` transitions", use_count, node.max_transitions))
        for edge in node.edges.values():
            if edge.limit:
                label = f"`{node.id}` on `{edge.outcome}`"
                budgets.append(Budget(label, state.edge_counts[edge.index], edge.limit))
    return budgets


def list_spending_budgets(workflow: Workflow, totals: RunTotals) -> list[Budget]:
    """Return the limits on cost and time that `workflow` or its project sets."""
    limits = SpendingLimits.from_workflow(workflow)
    budgets = [
        Budget("Cost", totals.cost, limits.cost, "cost"),
        Budget("Agent time", totals.agent_ms, limits.agent_ms, "ms"),
        Budget("Run time", totals.running_ms, limits.run_ms, "ms"),
    ]
    return [budget for budget in budgets if math.isfinite(budget.limit)]
