"""Reports settings that have no effect, or not the effect that they suggest."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_note, build_warning
from kxm_compile.model.graph import Node
from kxm_compile.model.project import GATES_FILE, PROJECT_FILE
from kxm_compile.model.workflow import Workflow

_AGENT_FIELDS = ("agent", "model", "tools", "assignments", "join", "safeSpeculation")
IGNORED_FIELDS_BY_KIND = {
    "agent": ("gate", "signal"),
    "moa": ("gate", "signal"),
    "gate": (*_AGENT_FIELDS, "signal"),
    "approval": (*_AGENT_FIELDS, "gate", "signal", "secrets"),
    "wait": (*_AGENT_FIELDS, "gate", "secrets"),
}
_KIND_BY_FIELD = {"gate": "gate", "signal": "wait"}
_RUN_TIME_LIMIT_FIELDS = ("maxRunDurationMs", "maxAgentTimeMs")


def _format_step_suffix(step: str | None) -> str:
    return f" in `{step}`" if step else ""


def _build_no_effect_warning(
    location: Location, reason: str, alternative: str = "", step: str | None = None
) -> Finding:
    return build_warning(
        "setting_no_effect",
        f"`{location.key_path[-1]}` has no effect{_format_step_suffix(step)}: {reason}",
        location,
        help=f"remove it, or {alternative}" if alternative else "remove it",
        step=step,
        fix=Fix((Edit(location, None),), safe=True),
    )


def check_hub(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each limit of a hub workflow that has no effect."""
    graph, document = workflow.graph, workflow.document
    no_edges_reason = "it counts only transitions declared under `on`, and there is none"
    if graph.limits.max_transitions and not graph.edges:
        yield _build_no_effect_warning(document.locate_key(*graph.budget_key_path), no_edges_reason)
    for node in graph.nodes:
        assert node.retry
        if node.max_transitions and not node.edges:
            location = document.locate_key(*node.key_path, "maxTransitions")
            yield _build_no_effect_warning(
                location, no_edges_reason, "limit retries with `maxAttempts`", node.id
            )
        if (node.retry.escalate_after or 0) >= node.max_attempts:
            yield _build_no_effect_warning(
                document.locate_key(*node.key_path, "autoResumeLimit"),
                f"`maxAttempts` {node.max_attempts} fails the run before it escalates",
                "set it below `maxAttempts`",
                node.id,
            )


def check_runtime(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for ignored fields, unused attempt limits and ineffective time limits."""
    graph, document = workflow.graph, workflow.document
    # A run returns to a step only through a back-edge that spans it.
    loop_indexes = {
        index
        for edge in graph.edges
        if edge.is_back_edge and graph.nodes_by_id[edge.source].can_take_edge(edge)
        for index in range(
            graph.nodes_by_id[edge.target].index, graph.nodes_by_id[edge.source].index + 1
        )
    }
    for node in graph.nodes:
        step_data = document.data["steps"][node.index]
        for field in IGNORED_FIELDS_BY_KIND[node.kind]:
            if field in step_data:
                location = document.locate_key(*node.key_path, field)
                alternative = f"add a step of kind `{_KIND_BY_FIELD.get(field, 'agent')}`"
                yield _build_no_effect_warning(
                    location, f"a step of kind `{node.kind}` ignores it", alternative, node.id
                )
        if "join" in step_data and node.runs_agents:
            yield from _check_join(workflow, node)
        if node.max_attempts > 1 and node.index not in loop_indexes:
            yield build_note(
                "attempts_unused",
                f"`maxAttempts` causes no retry in `{node.id}`: "
                "steps are not retried automatically, and no transition leads back",
                document.locate_key(*node.key_path, "maxAttempts"),
                help="add a back-edge for the outcome that should be retried",
                step=node.id,
            )
        if node.runs_agents and node.has_write_access and node.panel.max_member_attempts > 1:
            yield build_note(
                "attempts_unused",
                f"`maxAttemptsPerAssignment` causes no retry in `{node.id}`: "
                "members with write access are never restarted",
                document.locate_key(*node.key_path, "assignments", "maxAttemptsPerAssignment"),
                help="remove it; to retry, add a back-edge for `failed`",
                step=node.id,
            )
        if node.timeout_ms == 0:
            yield _build_zero_limit_warning(
                document.locate_value(*node.key_path, "timeoutMs"), node.id
            )
    for field in _RUN_TIME_LIMIT_FIELDS:
        if document.get("limits", field) == 0:
            yield _build_zero_limit_warning(document.locate_value("limits", field))
    if workflow.project:
        yield from _check_overridden_limits(workflow)


def _build_zero_limit_warning(location: Location, step: str | None = None) -> Finding:
    return build_warning(
        "time_limit_zero",
        f"`{location.key_path[-1]}` 0 expires immediately{_format_step_suffix(step)}",
        location,
        help="0 does not mean unlimited: remove the setting, or set a positive duration",
        step=step,
    )


def _check_join(workflow: Workflow, node: Node) -> Iterator[Finding]:
    panel = node.panel
    if panel.minimum_passed and panel.strategy in ("all", "first-success"):
        yield _build_no_effect_warning(
            workflow.document.locate_key(*node.key_path, "join", "minimumPassed"),
            f"the `{panel.strategy}` strategy does not count votes",
            "use `all-settled` or `quorum`",
            node.id,
        )


def _check_overridden_limits(workflow: Workflow) -> Iterator[Finding]:
    """Yield a note for each time limit that a smaller project or gate limit overrides."""
    project, graph, document = workflow.project, workflow.graph, workflow.document
    assert project
    run_limits = [
        (None, ("limits", field), PROJECT_FILE, ("limits", field))
        for field in _RUN_TIME_LIMIT_FIELDS
    ]
    gate_limits = [
        (node.id, (*node.key_path, "timeoutMs"), GATES_FILE, ("gates", node.gate, "timeoutMs"))
        for node in graph.nodes
        if node.kind == "gate" and node.gate
    ]
    for step, key_path, file, other_path in (*run_limits, *gate_limits):
        other_document = project.documents.get(file)
        limit_ms, other_limit_ms = (
            document.get(*key_path),
            other_document.get(*other_path) if other_document else None,
        )
        if other_document and limit_ms and other_limit_ms and limit_ms > other_limit_ms:
            yield build_note(
                "limit_overridden",
                f"`{key_path[-1]}` {limit_ms} is never reached{_format_step_suffix(step)}: "
                f"`{file}` allows {other_limit_ms}",
                document.locate_value(*key_path),
                help="the smaller limit applies, so set both to the same value",
                related=(
                    other_document.locate_value(*other_path, label="this limit expires first"),
                ),
                step=step,
            )
