"""A compiled workflow: its graph, source document, and project or webhook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from kxm_compile.base import hub_text
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.model.aliases import AliasUse
from kxm_compile.model.graph import Graph
from kxm_compile.model.project import Project

FilterOperator = Literal["equals", "in", "exists", "some", "all", "any", "not"]
FILTER_OPERATORS: tuple[FilterOperator, ...] = get_args(FilterOperator)
ConflictPolicy = Literal["ignore", "queue", "replace"]


@dataclass(frozen=True, slots=True)
class SecretSource:
    """The source of a webhook secret: an environment variable or a literal in the definition."""

    variable: str | None
    literal: str | None = field(repr=False)

    def read_value(self, environment: Mapping[str, str]) -> str | None:
        """Return the trimmed secret, or None if `environment` lacks the variable."""
        value = environment.get(self.variable) if self.variable else self.literal
        return None if value is None else hub_text.trim_whitespace(value)


# A hub file can have 200,000, and a frozen dataclass is several times slower to create.
@dataclass(slots=True, unsafe_hash=True)
class PayloadFilter:
    """One node of a filter expression."""

    operator: FilterOperator
    path: str = ""
    """Empty for a combinator, and for a test of the array item itself inside `some`."""
    values: tuple[str, ...] = ()
    """The accepted values of `equals` and `in`."""
    should_exist: bool = True
    operands: tuple[PayloadFilter, ...] = ()
    key_path: KeyPath = field(default=(), compare=False)

    @property
    def is_combinator(self) -> bool:
        return self.operator in ("all", "any", "not")

    def walk(self) -> Iterator[PayloadFilter]:
        """Yield this filter and all nested filters, in document order."""
        stack = [self]
        while stack:
            condition = stack.pop()
            yield condition
            stack += reversed(condition.operands)

    def to_json(self) -> dict[str, Any]:
        """Return the filter as a definition writes it."""
        argument: Any
        match self.operator:
            case "equals":
                argument = self.values[0]
            case "in":
                argument = list(self.values)
            case "exists":
                argument = self.should_exist
            case "some" | "not":
                argument = self.operands[0].to_json()
            case "all" | "any":
                argument = [operand.to_json() for operand in self.operands]
        path_field = {"path": self.path} if self.path else {}
        return {**path_field, self.operator: argument}


@dataclass(frozen=True, slots=True)
class Trigger:
    """Selects deliveries: those that start a run, or those that cancel one."""

    events: tuple[str, ...]
    """Empty to accept every event."""
    filter: PayloadFilter | None
    key_path: KeyPath = field(default=(), compare=False)
    """The key path of the object that has `event` and `filter`."""

    def to_json(self) -> dict[str, Any]:
        """Return `event` and `filter`, each None if unset. A single event is a string."""
        event = self.events[0] if len(self.events) == 1 else list(self.events)
        return {"event": event or None, "filter": self.filter and self.filter.to_json()}


class Schedule(NamedTuple):
    cron: str
    time_zone: str

    def to_json(self) -> dict[str, str]:
        return {"cron": self.cron, "timeZone": self.time_zone}


class Webhook(NamedTuple):
    """How the runs of a hub workflow start. Its coordinator is `Graph.coordinator`."""

    source: Literal["jira", "github", "generic"]
    project: str
    secret: SecretSource | None
    signal_secret: SecretSource | None
    previous_secret: SecretSource | None
    previous_signal_secret: SecretSource | None
    start_on: Trigger
    cancel_on: Trigger | None
    subject: str | None
    """A template."""
    on_conflict: ConflictPolicy
    schedule: Schedule | None
    delivery: Literal["followUp", "steer"]
    ttl_ms: int | None
    prompt_template: str

    @property
    def triggers(self) -> tuple[Trigger, ...]:
        return (self.start_on, self.cancel_on) if self.cancel_on else (self.start_on,)


@dataclass(frozen=True, slots=True, eq=False)
class Workflow:
    graph: Graph
    document: Document
    """The document that the graph's key paths refer to."""
    project: Project | None = None
    """Set for a Runtime workflow that was loaded with its project."""
    webhook: Webhook | None = None
    """Set for a hub workflow."""
    alias_uses: tuple[AliasUse, ...] = ()
