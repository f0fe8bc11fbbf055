"""A run's limits on time and cost. `advance` enforces those on attempts and transitions."""

from __future__ import annotations

import math
from typing import NamedTuple

from kxm_compile.machine.limits import get_strictest_limit
from kxm_compile.model.workflow import Workflow
from kxm_exec.base.units import format_duration, format_money
from kxm_exec.runtime.journal.events import StatusChanged
from kxm_exec.runtime.journal.history import History


class RunLimits(NamedTuple):
    max_run_ms: int | None = None
    max_agent_ms: int | None = None
    max_cost: float | None = None
    currency: str = "USD"

    @classmethod
    def from_workflow(cls, workflow: Workflow) -> RunLimits:
        """Return the stricter of each limit of `workflow` and of its project."""
        assert workflow.project and workflow.project.settings
        limits, settings = workflow.graph.limits, workflow.project.settings
        return cls(
            get_strictest_limit(limits.max_run_duration_ms, settings.max_run_duration_ms),
            get_strictest_limit(limits.max_agent_time_ms, settings.max_agent_time_ms),
            limits.max_model_cost,
            limits.currency or "USD",
        )

    def check_duration(self, history: History, now_ms: int) -> StatusChanged | None:
        """Return the run's terminal status if it has reached `maxRunDurationMs`."""
        if self.max_run_ms is None or history.get_running_ms(now_ms) < self.max_run_ms:
            return None
        detail = f"the run has used its `maxRunDurationMs` of {format_duration(self.max_run_ms)}"
        return StatusChanged("cancelled", "budget_run_duration", detail)

    def check_agent_time(self, history: History, running_ms: float = 0) -> StatusChanged | None:
        """Return the terminal status if finished calls and `running_ms` reach `maxAgentTimeMs`."""
        if self.max_agent_ms is None or history.agent_ms + running_ms < self.max_agent_ms:
            return None
        detail = f"agents have used the `maxAgentTimeMs` of {format_duration(self.max_agent_ms)}"
        return StatusChanged("failed", "budget_agent_time", detail)

    def check_spending(self, history: History) -> StatusChanged | None:
        """Return the run's terminal status if its cost or agent time allows no more work."""
        # Rounded, so that ten calls at 0.1 reach a limit of 1.
        if self.max_cost is None or round(history.cost, 9) < self.max_cost:
            return self.check_agent_time(history)
        cost = format_money(history.cost, self.currency)
        max_cost = format_money(self.max_cost, self.currency)
        detail = f"the run has cost {cost}, and `maxModelCost` is {max_cost}"
        return StatusChanged("failed", "budget_model_cost", detail)

    def divide_budget(self, history: History, reserved: float, share_count: int) -> float | None:
        """Return one of `share_count` equal shares of the unspent, unreserved cost limit.

        It is rounded down to the four decimals of `{budget}`. Returns None if there is no limit.
        """
        if not self.max_cost:
            return None
        share = max(self.max_cost - history.cost - reserved, 0) / share_count
        return math.floor(round(share * 10_000, 5)) / 10_000
