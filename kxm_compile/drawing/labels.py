"""The text labels of a diagram.

SVG stamps hash these strings, so changing one makes every committed SVG that shows it outdated.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kxm_compile.base.formatting import format_count, format_times
from kxm_compile.base.terminal import escape_line
from kxm_compile.machine import State
from kxm_compile.model.graph import PASSED, Edge, Graph, Node, TerminalStatus

if TYPE_CHECKING:
    from kxm_compile.diagnostics.diagnostic import Diagnostic

_STATUS_SYMBOLS = {"completed": "✓", "failed": "✗", "cancelled": "⊘"}
_MARK_PREFIXES = {"added": "+ ", "removed": "\N{MINUS SIGN} ", "changed": "~ "}
_SEPARATOR = " · "
MAX_OUTCOME_LENGTH = 128


def format_graph_summary(graph: Graph) -> Iterator[str]:
    """Yield the subtitle lines: the step count, the budget and the hub's retry rule."""
    summary = format_count(len(graph.nodes), "step" if graph.plane == "runtime" else "stage")
    if budget := graph.limits.max_transitions:
        summary += f"{_SEPARATOR}at most {format_count(budget, 'transition')}"
    yield summary
    if any(node.retry for node in graph.nodes):
        yield "a stage that fails is tried again, unless an arrow says otherwise"


def format_node_details(graph: Graph, node: Node) -> Iterator[str]:
    """Yield the lines below the title of the node's box."""
    parts = [_format_node_kind(node)] if node.label != node.id or node.kind != "stage" else []
    parts.append(format_count(node.max_attempts, "attempt"))
    yield escape_line(_SEPARATOR.join(parts))
    if properties := list(_list_properties(graph, node)):
        yield _SEPARATOR.join(properties)


def format_edge(source: Node, edge: Edge | None, taken_count: int) -> str:
    """Return the label of `edge`, which the highlighted run took `taken_count` times."""
    if edge is None:
        return PASSED
    notes = [f"max {edge.limit}"] if edge.limit else []
    if not source.can_take_edge(edge):
        notes = ["never happens"]
    if taken_count and (edge.is_back_edge or edge.limit):
        notes.append(f"taken {format_times(taken_count)}")
    # The hub does not limit the length of an outcome key, but Graphviz limits label length.
    label = escape_line(edge.outcome[:MAX_OUTCOME_LENGTH])
    if len(edge.outcome) > MAX_OUTCOME_LENGTH:
        label += "…"
    if edge.is_back_edge:
        label = f"↺ {label}"
    return f"{label} ({', '.join(notes)})" if notes else label


def format_mark(mark: str | None) -> str:
    """Return the prefix of the label of an added, removed or changed part; "" for None."""
    return _MARK_PREFIXES[mark] if mark else ""


def format_terminal_status(status: TerminalStatus) -> str:
    """Return `status` with its symbol."""
    return f"{_STATUS_SYMBOLS[status]} {status}"


def format_finding(finding: Diagnostic) -> str:
    """Return a short warning label for `finding`."""
    if finding.code == "loop_limit_unusable" and finding.data:
        usable_count = finding.data["usable"]
        return f"⚠ only {usable_count} can finish" if usable_count else "⚠ none can finish"
    return f"⚠ {finding.code}"


def format_node_attempts(attempt_count: int, state: State | None) -> str:
    """Return a node's run summary. `state` is set only for the run's active or last node."""
    parts = [f"ran {format_times(attempt_count)}"] if attempt_count else []
    if state and state.is_running:
        parts.append("▶ now here")
    elif state and state.reason and state.status != "running":
        parts.append(f"{format_terminal_status(state.status)}: {escape_line(state.reason)}")
    return _SEPARATOR.join(parts) or "ended here"


def format_run_summary(state: State, attempt_count: int) -> str:
    """Return the subtitle line that describes the highlighted run."""
    status = "unfinished" if state.is_running else state.status
    return f"in bold, one run: {status} after {format_count(attempt_count, 'attempt')}"


def _format_node_kind(node: Node) -> str:
    if node.kind == "gate":
        return f"gate {node.gate} must fail" if node.expects_failure else f"gate {node.gate}"
    if node.kind == "wait":
        return f"waits for {node.signal}"
    if node.kind == "approval":
        return "a person decides"
    if node.kind == "moa" or len(node.members) > 1:
        return f"panel of {len(node.members)}"
    return f"agent {node.members[0]}" if node.members else node.id


def _list_properties(graph: Graph, node: Node) -> Iterator[str]:
    if node.has_write_access and node.runs_agents:
        yield "writes"
    if len(node.members) > 1:
        required_count = node.panel.minimum_passed or node.panel.minimum
        strategy_labels = {"all": "all must agree", "first-success": "first pass wins"}
        yield strategy_labels.get(node.panel.strategy, f"{required_count} must pass")
    elif quorum_sizes := [
        requirement.quorum.minimum for requirement in node.evidence if requirement.quorum
    ]:
        yield f"needs {format_count(max(quorum_sizes), 'peer reply', 'peer replies')}"
    if node.retry and node.retry.escalate_after:
        yield f"escalates after {format_count(node.retry.escalate_after, 'failure')}"
    if node.max_transitions:
        yield f"at most {format_count(node.max_transitions, 'transition')}"
    for lock, name in ((graph.plan_lock, "plan"), (graph.repro_lock, "reproduction")):
        if lock and lock.step == node.id:
            yield f"locks the {name}"
