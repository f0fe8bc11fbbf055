"""The statistics of a workflow's runs, as plain values for both planes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kxm_exec.base.clock import format_iso

Json = dict[str, Any]

_LIMIT_FIELDS = {
    "run": "maxTransitions",
    "stage": "maxTransitions",
    "edge": "maxTransitions",
    "attempts": "maxAttempts",
    "escalation": "autoResumeLimit",
    "cost": "maxModelCost",
    "agent_time": "maxAgentTimeMs",
    "run_duration": "maxRunDurationMs",
}


class Summary(NamedTuple):
    """The distribution of one measure. `p90` uses the nearest rank."""

    sample_size: int
    total: float
    median: float
    p90: float

    @property
    def mean(self) -> float:
        return self.total / self.sample_size

    def to_json(self) -> Json:
        return {
            "count": self.sample_size,
            "total": self.total,
            "mean": self.mean,
            "median": self.median,
            "p90": self.p90,
        }


class UsageSummary(NamedTuple):
    """A field is None if no run or attempt reported it."""

    duration_ms: Summary | None
    cost: Summary | None
    input_tokens: Summary | None
    output_tokens: Summary | None
    agent_calls: Summary | None

    def to_json(self) -> Json:
        keys = ("durationMs", "cost", "inputTokens", "outputTokens", "agentCalls")
        return {key: summary and summary.to_json() for key, summary in zip(keys, self, strict=True)}


class EndingCount(NamedTuple):
    status: str
    reason: str
    step: str
    run_count: int

    def to_json(self) -> Json:
        return dict(zip(("status", "reason", "step", "runs"), self, strict=True))


class LimitCount(NamedTuple):
    """How many runs exhausted a limit while it had `value`."""

    kind: str
    value: float | None
    step: str
    outcome: str
    run_count: int

    def format_setting(self) -> str:
        """Return the limit as a definition writes it, such as `maxAttempts: 3`."""
        field = _LIMIT_FIELDS[self.kind]
        return field if self.value is None else f"{field}: {self.value}"

    def format_owner(self) -> str:
        """Return the transition, the step or the run that has the limit."""
        return f"{self.step} on {self.outcome}" if self.outcome else self.step or "the run"

    def to_json(self) -> Json:
        return dict(zip(("kind", "value", "step", "outcome", "runs"), self, strict=True))


class RouteStatistics(NamedTuple):
    """The attempts of a step that used one model, one set of models, or one hub coordinator."""

    route: str
    attempt_count: int
    pass_count: int
    first_attempt_count: int
    completion_count: int
    """How many of the first attempts were in a run that completed."""
    usage: UsageSummary

    @property
    def completion_rate(self) -> float | None:
        if not self.first_attempt_count:
            return None
        return self.completion_count / self.first_attempt_count

    def to_json(self) -> Json:
        return {
            "route": self.route,
            "attempts": self.attempt_count,
            "passRate": self.pass_count / self.attempt_count,
            "completionRate": self.completion_rate,
            **self.usage.to_json(),
        }


class StepStatistics(NamedTuple):
    step: str
    attempt_count: int
    pass_count: int
    outcomes_by_attempt: Mapping[int, Mapping[str, int]]
    """An attempt without an outcome is listed under its reason, in parentheses."""
    transition_counts: Mapping[str, int]
    """By outcome: the attempts whose transition no limit prevented."""
    usage: UsageSummary
    routes: Sequence[RouteStatistics]

    def to_json(self) -> Json:
        return {
            "step": self.step,
            "attempts": self.attempt_count,
            "passRate": self.pass_count / self.attempt_count,
            "outcomesByAttempt": [
                {"attempt": number, "outcomes": dict(outcomes)}
                for number, outcomes in self.outcomes_by_attempt.items()
            ],
            **self.usage.to_json(),
            "routes": [route.to_json() for route in self.routes],
        }


class DayStatistics(NamedTuple):
    """The runs that ended on one day, in UTC."""

    start_ms: int
    run_count: int
    completion_count: int
    usage: UsageSummary

    def to_json(self) -> Json:
        return {
            "date": format_iso(self.start_ms).partition("T")[0],
            "runs": self.run_count,
            "completed": self.completion_count,
            **self.usage.to_json(),
        }


class WorkflowStatistics(NamedTuple):
    workflow_id: str
    currency: str
    run_count: int
    completion_count: int
    usage: UsageSummary
    endings: Sequence[EndingCount]
    """The most frequent first, like `limits`."""
    limits: Sequence[LimitCount]
    steps: Sequence[StepStatistics]
    """In the order of their first attempts."""
    days: Sequence[DayStatistics]
    """Only days with runs, oldest first."""

    @property
    def completion_rate(self) -> float:
        return self.completion_count / self.run_count

    def to_json(self) -> Json:
        return {
            "workflow": self.workflow_id,
            "runs": self.run_count,
            "completed": self.completion_count,
            "completionRate": self.completion_rate,
            "currency": self.currency,
            **self.usage.to_json(),
            "endings": [ending.to_json() for ending in self.endings],
            "limits": [limit.to_json() for limit in self.limits],
            "steps": [step.to_json() for step in self.steps],
            "days": [day.to_json() for day in self.days],
        }
