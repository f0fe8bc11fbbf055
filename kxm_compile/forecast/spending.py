"""A run's totals of cost and time, and the limits on them, which are outside `advance`."""

from __future__ import annotations

import math
from typing import NamedTuple

from kxm_compile.forecast.rates import Ending, Usage
from kxm_compile.machine.limits import get_strictest_limit
from kxm_compile.model.graph import Node
from kxm_compile.model.workflow import Workflow

COST_ENDING = Ending("failed", "budget_model_cost")
AGENT_TIME_ENDING = Ending("failed", "budget_agent_time")
RUN_DURATION_ENDING = Ending("cancelled", "budget_run_duration")

Totals = tuple[float, float, float]
"""What counts toward each of the `SpendingLimits`; 0 for a limit that is not set."""
NO_TOTALS: Totals = (0, 0, 0)


class SpendingLimits(NamedTuple):
    cost: float = math.inf
    agent_ms: float = math.inf
    run_ms: float = math.inf

    @classmethod
    def from_workflow(cls, workflow: Workflow) -> SpendingLimits:
        """Return the stricter of each limit of `workflow` and of its project."""
        limits = workflow.graph.limits
        settings = (workflow.project and workflow.project.settings) or limits
        values = (
            limits.max_model_cost,
            get_strictest_limit(limits.max_agent_time_ms, settings.max_agent_time_ms),
            get_strictest_limit(limits.max_run_duration_ms, settings.max_run_duration_ms),
        )
        return cls(*(math.inf if value is None else value for value in values))

    def check_totals(self, totals: Totals) -> Ending | None:
        """Return the ending of a run that may not start another attempt after `totals`."""
        cost, agent_ms, run_ms = totals
        if run_ms >= self.run_ms:
            return RUN_DURATION_ENDING
        if cost >= self.cost:
            return COST_ENDING
        return AGENT_TIME_ENDING if agent_ms >= self.agent_ms else None

    def apply_usage(
        self, totals: Totals, node: Node, usage: Usage
    ) -> tuple[Totals, Usage, Ending | None]:
        """Return the new totals, what the attempt used, and the ending if a limit interrupts it."""
        cost, agent_ms, run_ms = totals
        if self.cost < math.inf:
            cost = round(cost + usage.cost, 9)
        overruns = []
        if node.runs_agents and self.agent_ms < math.inf:
            # The calls of a panel count separately, but overlap in time.
            parallel_count = min(node.panel.max_parallel, node.panel.target)
            agent_ms += usage.duration_ms * parallel_count
            overruns.append(((agent_ms - self.agent_ms) / parallel_count, AGENT_TIME_ENDING))
        if node.kind not in ("approval", "wait") and self.run_ms < math.inf:
            run_ms += usage.duration_ms
            overruns.append((run_ms - self.run_ms, RUN_DURATION_ENDING))
        overrun_ms, ending = max(overruns, default=(0, None))
        if overrun_ms <= 0:
            return (cost, agent_ms, run_ms), usage, None
        return totals, usage._replace(duration_ms=usage.duration_ms - overrun_ms), ending


UNLIMITED = SpendingLimits()
