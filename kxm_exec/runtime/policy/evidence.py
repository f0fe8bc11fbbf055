"""Collects an attempt's evidence, and validates a pass against requirements and locks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kxm_compile.base.formatting import format_count, format_list
from kxm_compile.machine import build_error_result
from kxm_compile.machine.evidence import (
    find_missing_requirements,
    get_required_producer_count,
    merge_evidence,
)
from kxm_compile.machine.locks import get_locks, select_lock_values
from kxm_compile.model.graph import EvidenceLock, Graph, Node, Requirement
from kxm_exec.runtime.journal.events import AgentCallFinished, AttemptFinished, Evidence
from kxm_exec.runtime.journal.history import History
from kxm_exec.runtime.policy.execution_state import (
    ExecutionState,
    build_attempt_result,
)

SUPPLIED_KINDS = ("artifact", "receipt")
"""The kinds that an agent, gate or user supplies. The others are derived from step results."""


class EvidenceValidator:
    """The evidence rules for a run's current attempt."""

    def __init__(self, graph: Graph, history: History, execution: ExecutionState) -> None:
        self._graph = graph
        self._history = history
        self._locks = get_locks(graph)
        self._closed_locks = execution.evidence_digests
        self.node = graph.nodes_by_id[execution.state.step]

    @property
    def degraded_keys(self) -> set[str]:
        return self._history.get_degraded_keys(self.node.id, self._history.current_attempt.number)

    @property
    def locked_keys(self) -> list[str]:
        return [lock.key for name, lock in self._locks.items() if name in self._closed_locks]

    def collect_evidence(
        self,
        supplied: Evidence,
        *,
        passed: bool = True,
        passing_calls: Sequence[AgentCallFinished] = (),
    ) -> dict[str, list[str]]:
        """Return `supplied`, with derived evidence and reusable values of earlier attempts."""
        evidence = merge_evidence(supplied)
        for requirement in self.node.evidence:
            values = evidence.pop(requirement.key, [])
            if requirement.kind not in SUPPLIED_KINDS:
                values = self._derive_values(requirement, passed, passing_calls)
            for reusable_values in self._list_reusable_values(requirement):
                if len(values) >= self._get_min_count(requirement):
                    break
                values = list(dict.fromkeys([*values, *reusable_values]))
            if values:
                evidence[requirement.key] = values
        return evidence

    def find_unmet_requirements(self, evidence: Evidence) -> list[Requirement]:
        """Return the requirements that the collected `evidence` does not meet."""
        return find_missing_requirements(self.node, evidence, evidence, self.degraded_keys)

    def get_missing_evidence(self, supplied: Evidence) -> list[Requirement]:
        """Return what an agent, gate or user must add to `supplied` for a pass."""
        unmet = self.find_unmet_requirements(self.collect_evidence(supplied))
        return [requirement for requirement in unmet if requirement.kind in SUPPLIED_KINDS]

    def format_requirements(self, requirements: Iterable[Requirement]) -> str:
        """Return the keys of `requirements`, each with its minimum if that is above one."""
        labels = []
        for requirement in requirements:
            min_count = self._get_min_count(requirement)
            suffix = f" ({format_count(min_count, 'value')})" if min_count > 1 else ""
            labels.append(f"`{requirement.key}`{suffix}")
        return ", ".join(labels)

    def get_required_plan(self) -> tuple[str, ...] | None:
        """Return the locked plan's values if this step requires them to be unchanged."""
        plan = self._closed_locks.get("plan")
        return tuple(plan["values"]) if plan and self.node.requires_plan else None

    def check_plan(self, digest: str) -> AttemptFinished | None:
        """Return the attempt's failure if `digest` is not that of the locked plan."""
        plan = self._closed_locks["plan"]
        if digest == plan["hash"]:
            return None
        summary = f"the plan {format_list(plan['values'])} has changed since it was locked"
        return AttemptFinished("", "plan_changed", summary)

    def list_locked_values(self, evidence: Evidence) -> list[tuple[str, ...]]:
        """Return the values in `evidence` whose digests `validate_pass` needs."""
        locks = [lock for lock in self._locks.values() if lock.step == self.node.id]
        if reproduction_lock := self._get_enforced_reproduction():
            locks.append(reproduction_lock)
        return [tuple(evidence.get(lock.key, ())) for lock in locks]

    def validate_pass(
        self, result: AttemptFinished, digests: Mapping[tuple[str, ...], str]
    ) -> AttemptFinished:
        """Return `result` with the locks that it closes, or the failure that replaces it."""
        evidence, output = result.evidence, result.output
        if unmet := self.find_unmet_requirements(evidence):
            summary = f"it passed without the evidence {self.format_requirements(unmet)}"
            error = build_error_result(self.node, "evidence_incomplete")
            return build_attempt_result(error, summary, evidence, output)
        if lock := self._get_enforced_reproduction():
            expected = self._closed_locks["reproduction"]
            if digests[tuple(evidence[lock.key])] != expected["hash"]:
                summary = (
                    f"the reproduction {format_list(evidence[lock.key])} differs from "
                    f"{format_list(expected['values'])} as `{lock.step}` locked it"
                )
                return AttemptFinished("", "weakened_reproduction", summary, evidence, output)
        closed_locks = {
            name: {"values": values, "hash": digests[tuple(values)]}
            for name, values in select_lock_values(self._graph, self.node.id, evidence).items()
        }
        return result._replace(evidence_digests=closed_locks)

    def _get_enforced_reproduction(self) -> EvidenceLock | None:
        lock = self._graph.repro_lock
        if lock is None or "reproduction" not in self._closed_locks:
            return None
        is_required = any(requirement.key == lock.key for requirement in self.node.evidence)
        return lock if is_required else None

    def _get_min_count(self, requirement: Requirement) -> int:
        if requirement.quorum:
            return get_required_producer_count(requirement, self.degraded_keys)
        return requirement.minimum

    def _derive_values(
        self, requirement: Requirement, passed: bool, passing_calls: Sequence[AgentCallFinished]
    ) -> list[str]:
        attempt = f"{self.node.id}#{self._history.current_attempt.number}"
        if requirement.quorum:
            agents = {call.agent for call in passing_calls}
            return sorted(agents.intersection(requirement.quorum.eligible))
        if requirement.kind == "assignment-result":
            return [f"{call.agent} at {attempt}.{call.slot_index + 1}" for call in passing_calls]
        return [f"{attempt} passed"] if passed and requirement.kind == self.node.kind else []

    def _list_reusable_values(self, requirement: Requirement) -> Iterator[Sequence[str]]:
        """Yield the locked values for `requirement`, then earlier attempts', newest first."""
        locks = {name: lock for name, lock in self._locks.items() if lock.key == requirement.key}
        closes_lock = any(lock.step == self.node.id for lock in locks.values())
        if not (requirement.reusable or closes_lock):
            return
        candidates = [
            self._closed_locks[name]["values"] for name in locks if name in self._closed_locks
        ]
        for attempt in reversed(self._history.attempts):
            if attempt.result and _can_supply(self._graph.nodes_by_id[attempt.step], requirement):
                candidates.append(attempt.result.evidence.get(requirement.key, ()))
        quorum = requirement.quorum
        for values in candidates:
            yield [value for value in values if not quorum or value in quorum.eligible]


def _can_supply(node: Node, requirement: Requirement) -> bool:
    """Return whether the values that `node` recorded under the key are of the required kind."""
    return requirement.kind in SUPPLIED_KINDS or any(
        (declared.key, declared.kind) == (requirement.key, requirement.kind)
        for declared in node.evidence
    )


def parse_evidence_pairs(pairs: Iterable[str]) -> Evidence:
    """Return the evidence in `key=value` strings. Keys may repeat; other strings are skipped."""
    evidence: dict[str, list[str]] = {}
    for pair in pairs:
        key, _, value = map(str.strip, pair.partition("="))
        if key and value:
            evidence.setdefault(key, []).append(value)
    return merge_evidence(evidence)
