"""Compares the declarations of steps: additions, fields, gates, transitions and order."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from kxm_compile.base.formatting import format_list
from kxm_compile.diff.canonical import build_step_fields
from kxm_compile.diff.fields import FieldComparer, Subject
from kxm_compile.diff.matching import Side
from kxm_compile.diff.references import get_gate_fields
from kxm_compile.diff.results import Change, Effect
from kxm_compile.model.graph import Edge, Node
from kxm_compile.rules.common import get_node_term


def compare_steps(comparer: FieldComparer, old: Side, new: Side) -> Iterator[Change]:
    """Yield the changes to the steps of `new`. `behavior` reports the removed steps."""
    old_nodes = old.get_shared_nodes()
    for node in new.graph.nodes:
        if node.id in old_nodes:
            yield from _compare_step(comparer, old, old_nodes[node.id], new, node)
            yield from _compare_transitions(comparer, old, old_nodes[node.id], new, node)
        else:
            yield _build_addition(comparer, old, new, node)
    yield from _compare_order(old, new)


def _compare_order(old: Side, new: Side) -> Iterator[Change]:
    pairs = zip(old.get_shared_nodes(), new.get_shared_nodes(), strict=True)
    moved = [name for old_name, name in pairs if name != old_name]
    message = f"the order is now {format_list(moved)}"
    old_start, start = (side.resolve_target(side.graph.nodes[0].id) for side in (old, new))
    if moved and new.workflow.webhook:
        # A stage declares no access, so the analysis cannot tell a check from a write.
        yield Change("order_changed", "weakens", new.graph.id, message)
    elif old_start != start:
        message = f"a run now starts at `{start}` instead of `{old_start}`"
        yield Change("order_changed", "neutral", new.graph.id, message)
    elif moved and _list_loops(old) != _list_loops(new):
        yield Change("order_changed", "neutral", new.graph.id, message)


def _compare_step(
    comparer: FieldComparer, old: Side, old_node: Node, new: Side, node: Node
) -> Iterator[Change]:
    subject = Subject("step", f"{get_node_term(new.graph)} `{node.id}`", node.id)
    old_gate, gate = get_gate_fields(old, old_node), get_gate_fields(new, node)
    if old_gate and gate:
        gate_subject = Subject("gate", f"gate `{node.gate}` in `{node.id}`", node.id)
        yield from comparer.compare_fields(gate_subject, old_gate, gate)
    fields = build_step_fields(old, old_node), build_step_fields(new, node)
    for change in comparer.compare_fields(subject, *fields):
        if change.field == "gate" and old_gate and gate:
            yield change._replace(kind="gate_renamed", effect="neutral")
        elif change.field == "assignments.target" and node.panel.strategy != "all":
            # With a fixed quorum, a larger panel also tolerates more dissenting votes.
            yield change._replace(effect="weakens")
        else:
            yield change


def _compare_transitions(
    comparer: FieldComparer, old: Side, old_node: Node, new: Side, node: Node
) -> Iterator[Change]:
    for outcome in {**old_node.edges, **node.edges}:
        old_edge, edge = old_node.edges.get(outcome), node.edges.get(outcome)
        name = f"`{outcome}` in `{node.id}`"
        old_target, target = _format_target(old, old_edge), _format_target(new, edge)
        if not (old_edge and edge) or old.resolve_target(old_edge) != new.resolve_target(edge):
            if old_edge and edge:
                message = f"{name} now leads to {target} instead of {old_target}"
            elif edge:
                message = f"{name} has a new transition to {target}"
            else:
                message = f"{name} no longer has a transition to {old_target}"
            yield Change(
                "transition_changed", "neutral", new.graph.id, message, node.id, outcome=outcome
            )
        # The limit of a former loop is covered by `loop_usage_changed`.
        if old_edge and edge and old_edge.is_back_edge == edge.is_back_edge:
            limits = {"maxTransitions": old_edge.limit}, {"maxTransitions": edge.limit}
            for change in comparer.compare_fields(Subject("edge", name, node.id), *limits):
                yield change._replace(outcome=outcome)


def _format_target(side: Side, edge: Edge | None) -> str:
    if edge is None:
        return ""
    if edge.terminal_status:
        return f"the terminal `{edge.terminal_status}`"
    return f"`{side.get_new_id('step', edge.target)}`"


def _list_loops(side: Side) -> set[tuple[str, str]]:
    """Return the step and outcome of each back-edge, which is all that a Runtime order decides."""
    return {
        (name, outcome)
        for name, node in side.get_shared_nodes().items()
        for outcome, edge in node.edges.items()
        if edge.is_back_edge
    }


def _build_addition(comparer: FieldComparer, old: Side, new: Side, node: Node) -> Change:
    message = f"{get_node_term(new.graph)} `{node.id}` was added"
    if node.index:
        message += f" after `{new.graph.nodes[node.index - 1].id}`"
    gate = get_gate_fields(new, node)
    if gate and "argv" in gate:
        message += f"; it runs {comparer.format_value(gate['argv'], 'argv')}"
    elif node.members:
        message += f"; it runs {format_list(dict.fromkeys(node.members))}"
    if renamed_id := _find_renamed_id(old, new, node):
        message += f"; if it is `{renamed_id}` renamed, add `aliases: [{renamed_id}]`"
    old_grants = {grant for old_node in old.graph.nodes for grant in _list_grants(old, old_node)}
    effect: Effect = "strengthens" if node.kind in ("gate", "approval") else "neutral"
    if grants := sorted(set(_list_grants(new, node)) - old_grants):
        message += f"; no step had {' or '.join(grants)} before"
        effect = "weakens"
    return Change("step_added", effect, new.graph.id, message, node.id)


def _find_renamed_id(old: Side, new: Side, node: Node) -> str | None:
    """Return the id of a removed Runtime step that ran the same agents or gate at this index."""
    if new.workflow.webhook or node.index >= len(old.graph.nodes):
        return None
    old_node = old.graph.nodes[node.index]
    get_action = attrgetter("kind", "gate", "members")
    is_similar = get_action(old_node) == get_action(node)
    return old_node.id if is_similar and old_node.id not in old.shared_steps else None


def _list_grants(side: Side, node: Node) -> Iterator[str]:
    if side.is_writer(node):
        writable = (name for name, access in node.repositories.items() if access == "write")
        yield from (f"write access to `{name}`" for name in writable)
    yield from (f"the secret `{grant.ref}`" for grant in node.secrets)
    for agent in side.list_agents(node):
        if (network := agent.document.get("network")) in ("restricted", "host"):
            yield f"`{network}` network access"
