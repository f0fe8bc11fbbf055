"""Lowers a `kxm.workflow.v1` document."""

from __future__ import annotations

from typing import Any

from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.lowering.shared import index_by_id, lower_secrets, lower_selector, lower_tools
from kxm_compile.model.aliases import AliasResolver, AliasUse
from kxm_compile.model.graph import (
    FAILED,
    PASSED,
    TERMINAL,
    Edge,
    EvidenceLock,
    Graph,
    Node,
    Panel,
    Quorum,
    Requirement,
    WorkflowLimits,
)
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow

_NO_AGENT_ALIASES = AliasResolver("agent", {})


def lower_runtime(workflow_id: str, document: Document, project: Project | None) -> Workflow:
    """Return the workflow for `document`. Agent aliases are resolved only with a `project`."""
    builder = _GraphBuilder(document.data, project.agent_aliases if project else _NO_AGENT_ALIASES)
    graph = builder.lower_graph(workflow_id)
    return Workflow(graph, document, project, alias_uses=tuple(builder.alias_uses))


class _GraphBuilder:
    def __init__(self, raw: Any, agent_aliases: AliasResolver) -> None:
        self.raw = raw
        self.agent_aliases = agent_aliases
        self.step_aliases = AliasResolver(
            "step", {step["id"]: step.get("aliases", ()) for step in raw["steps"]}
        )
        self.step_indexes = index_by_id(raw["steps"])
        self.edges: list[Edge] = []
        self.alias_uses: list[AliasUse] = []

    def lower_graph(self, workflow_id: str) -> Graph:
        raw = self.raw
        steps_requiring_plan = self.resolve_ids(
            self.step_aliases, raw.get("requirePlanHash", ()), ("requirePlanHash",)
        )
        nodes = tuple(
            self.lower_step(i, step, steps_requiring_plan) for i, step in enumerate(raw["steps"])
        )
        limits = raw.get("limits", {})
        return Graph(
            id=workflow_id,
            plane="runtime",
            key_path=(),
            nodes=nodes,
            edges=tuple(self.edges),
            nodes_by_id={node.id: nodes[self.step_indexes[node.id]] for node in nodes},
            limits=WorkflowLimits(
                max_transitions=limits.get("maxTransitions", len(nodes)),
                max_run_duration_ms=limits.get("maxRunDurationMs"),
                max_agent_time_ms=limits.get("maxAgentTimeMs"),
                max_model_cost=limits.get("maxModelCost"),
                currency=limits.get("currency"),
            ),
            budget_key_path=("limits", "maxTransitions"),
            description=raw.get("description", ""),
            coordinator=self.resolve_id(self.agent_aliases, raw["coordinator"], ("coordinator",))
            if "coordinator" in raw
            else self.agent_aliases.resolve_id("coordinator"),
            plan_lock=self.lower_lock("planHash"),
            repro_lock=self.lower_lock("reproOracle"),
        )

    def lower_step(self, index: int, raw: Any, steps_requiring_plan: tuple[str, ...]) -> Node:
        key_path = ("steps", index)
        agent = (
            self.resolve_id(self.agent_aliases, raw["agent"], (*key_path, "agent"))
            if "agent" in raw
            else None
        )
        edges = {
            outcome: self.lower_edge(raw["id"], index, outcome, transition)
            for outcome, transition in raw.get("on", {}).items()
        }
        return Node(
            id=raw["id"],
            kind=raw["kind"],
            index=index,
            key_path=key_path,
            edges=edges,
            outcomes=list_outcomes(raw),
            max_attempts=raw.get("maxAttempts", 1),
            evidence=self.lower_evidence(raw["requiredEvidence"], (*key_path, "requiredEvidence"))
            if "requiredEvidence" in raw
            else (),
            requires_plan=raw["id"] in steps_requiring_plan,
            label=raw["id"],
            description=raw.get("description", ""),
            instructions=raw.get("instructions", ""),
            agent=agent,
            gate=raw.get("gate"),
            expects_failure=raw.get("expect") == "fail",
            signal=raw.get("signal"),
            panel=self.lower_panel(raw, agent, key_path),
            model=lower_selector(raw["model"]) if "model" in raw else None,
            repositories=raw.get("repositories", {}),
            tools=lower_tools(raw.get("tools")),
            secrets=lower_secrets(raw["secrets"]) if "secrets" in raw else (),
            timeout_ms=raw.get("timeoutMs"),
            safe_speculation=raw.get("safeSpeculation", False),
        )

    def lower_edge(self, source: str, index: int, outcome: str, raw: Any) -> Edge:
        key_path = ("steps", index, "on", outcome)
        if isinstance(raw, str):
            target, raw = self.resolve_id(self.step_aliases, raw, key_path), {}
        else:
            target = self.resolve_id(self.step_aliases, raw["target"], (*key_path, "target"))
        is_back_edge = target != TERMINAL and self.step_indexes.get(target, index + 1) <= index
        terminal_status, limit = raw.get("terminalStatus"), raw.get("maxTransitions")
        self.edges.append(
            Edge(
                source,
                outcome,
                target,
                terminal_status,
                limit,
                is_back_edge,
                len(self.edges),
                key_path,
            )
        )
        return self.edges[-1]

    def lower_panel(self, step: Any, agent: str | None, key_path: KeyPath) -> Panel:
        raw, join = step.get("assignments", {}), step.get("join", {})
        pool: tuple[str, ...] = (agent,) if agent else ()
        if not (raw or join):
            return Panel(pool)
        if "allowedAgents" in raw:
            pool_path = (*key_path, "assignments", "allowedAgents")
            pool = self.resolve_ids(self.agent_aliases, raw["allowedAgents"], pool_path)
        minimum = raw.get("minimum", 1)
        target = raw.get("target", minimum)
        maximum = raw.get("maximum", target)
        return Panel(
            pool=pool,
            minimum=minimum,
            target=target,
            maximum=maximum,
            max_parallel=raw.get("maxParallel", maximum),
            max_member_attempts=raw.get("maxAttemptsPerAssignment", 1),
            max_write_repositories=raw.get("maxWriteRepositories"),
            distinct_by=tuple(raw.get("distinctBy", ())),
            strategy=join.get("strategy", "all"),
            minimum_passed=join.get("minimumPassed"),
            cancel_remaining=join.get("cancelRemaining", False),
        )

    def lower_evidence(self, raw: Any, key_path: KeyPath) -> tuple[Requirement, ...]:
        return tuple(self.lower_requirement(item, (*key_path, i)) for i, item in enumerate(raw))

    def lower_requirement(self, raw: Any, key_path: KeyPath) -> Requirement:
        quorum = None
        if policy := raw.get("producerPolicy"):
            eligible_path = (*key_path, "producerPolicy", "eligibleAgents")
            quorum = Quorum(
                policy["minimumProducers"],
                self.resolve_ids(self.agent_aliases, policy["eligibleAgents"], eligible_path),
                policy.get("degradation", {}).get("minimumProducers"),
            )
        reusable = raw.get("reusableAcrossAttempts", False)
        return Requirement(
            raw["key"], key_path, raw["kind"], raw.get("minimum", 1), reusable, quorum
        )

    def lower_lock(self, field: str) -> EvidenceLock | None:
        if raw := self.raw.get(field):
            step = self.resolve_id(self.step_aliases, raw["stageId"], (field, "stageId"))
            return EvidenceLock(step, raw["evidenceKey"], (field,))
        return None

    def resolve_id(self, resolver: AliasResolver, name: str, key_path: KeyPath) -> str:
        """Return the id for `name`, and record the reference if it is an alias."""
        resolved_id = resolver.resolve_id(name)
        if resolved_id != name:
            self.alias_uses.append(AliasUse(resolver.kind, name, resolved_id, key_path))
        return resolved_id

    def resolve_ids(
        self, resolver: AliasResolver, names: Any, key_path: KeyPath
    ) -> tuple[str, ...]:
        return tuple(
            self.resolve_id(resolver, name, (*key_path, i)) for i, name in enumerate(names)
        )


def list_outcomes(step: Any) -> tuple[str, ...]:
    """Return the outcomes that the parsed `step` can produce."""
    if step["kind"] == "gate":
        return PASSED, "repro-missing" if step.get("expect") == "fail" else "implementation-failure"
    # Every other step can pass or fail, even without a transition for that outcome.
    return tuple(dict.fromkeys([PASSED, *step.get("on", ()), FAILED]))
