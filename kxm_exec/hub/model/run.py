"""A hub run: its stored record, its pinned definition and its state machine state."""

from __future__ import annotations

from collections.abc import Mapping

from kxm_compile.machine import State
from kxm_compile.model.graph import Node
from kxm_exec.hub.model.definition import HubDefinition, serialize_policy
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json, RunRecord, StageProgress, omit_none

CANCELLATION_REASONS = ("operator_cancel", "trigger_cancel", "replaced")
_INTERNAL_KEYS = frozenset(
    {
        *("task", "blocked", "progress", "producers", "state"),
        *("walk", "copiedAttempts", "walkTimes", "exported", "failedExport"),
    }
)


class HubRun:
    """An in-memory copy of a stored run. Changes take effect only when it is saved."""

    def __init__(self, record: RunRecord, definitions: Mapping[str, HubDefinition]) -> None:
        self.id = record["id"]
        self.record = record
        self.definition = definition = definitions[record["definitionHash"]]
        self.graph = graph = definition.graph
        self.project = definition.webhook.project
        stored_state = record.get("state")
        self.state = (
            State.from_json(graph, stored_state) if stored_state else definition.initial_state
        )

    @property
    def status(self) -> str:
        if "blocked" in self.record:
            return "queued"
        return "waiting" if "waiting" in self.record else self.state.status

    @property
    def node(self) -> Node:
        """The active stage, or the last stage if the run has ended."""
        return self.graph.nodes_by_id[self.state.step]

    @property
    def attempt(self) -> int:
        """The 1-based number of the current attempt at the active stage."""
        return self.state.attempt_counts[self.node.index] + 1

    @property
    def finished_attempt_count(self) -> int:
        """The count across all stages, which uniquely identifies the current attempt."""
        return len(self.record.get("walk", ()))

    def get_progress(self, stage_id: str) -> StageProgress:
        """Return the mutable progress record of `stage_id`, creating it if necessary."""
        return self.record.setdefault("progress", {}).setdefault(stage_id, {})

    def get_stage(self, stage_id: str) -> Node:
        """Return the stage `stage_id`. Raises a 404 `HttpError` if there is none."""
        if stage_id not in self.graph.nodes_by_id:
            raise HttpError(
                404, "workflow_stage_not_found", f"workflow stage not found: {stage_id}"
            )
        return self.graph.nodes_by_id[stage_id]

    def require_active_stage(self, stage_id: str) -> None:
        """Raise `HttpError` unless `stage_id` is the active stage."""
        if self.get_stage(stage_id) is not self.node:
            message = f"stage {stage_id} is not currently active; {self.node.id} is"
            raise HttpError(409, "workflow_stage_out_of_order", message, currentStage=self.node.id)

    def require_running(self, code: str) -> None:
        """Raise a 409 `HttpError` with `code` unless the status is `running`."""
        if self.status != "running":
            raise HttpError(409, code, f"workflow is {self.status}", runStatus=self.status)

    def to_json(self) -> Json:
        """Return the run as the HTTP API represents it."""
        return {
            "cost": 0,
            **{key: value for key, value in self.record.items() if key not in _INTERNAL_KEYS},
            "definitionId": self.graph.id,
            "source": self.definition.webhook.source,
            "project": self.project,
            "status": self.status,
            **omit_none(
                currentStage=self.state.step if self.state.is_running else None,
                reason=self.state.reason or None,
            ),
            **self.definition.rule_fields,
            "stages": [self._serialize_stage(node) for node in self.graph.nodes],
        }

    def _serialize_stage(self, node: Node) -> Json:
        status = "pending"
        if node.id in self.state.passed:
            status = "passed"
        elif node is self.node and "blocked" not in self.record:
            status = "waiting" if "waiting" in self.record else "in_progress"
        policies = {
            key: serialize_policy(self.definition.quorums[node.id, key], eligibleProducers=agents)
            for key, agents in self.record.get("producers", {}).get(node.id, {}).items()
        }
        return {
            **self.definition.stage_views[node.index],
            "status": status,
            "attempts": self.state.attempt_counts[node.index],
            "evidence": {},
            **omit_none(
                startedAt=None if node.index else self.record["createdAt"],
                resolvedEvidencePolicies=policies or None,
            ),
            **self.record.get("progress", {}).get(node.id, {}),
        }
