"""The format-independent content of a diagram."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

from kxm_compile.base.terminal import escape_line
from kxm_compile.drawing import labels
from kxm_compile.machine import State, advance
from kxm_compile.machine.simulation import simulate
from kxm_compile.machine.trace import TraceEntry
from kxm_compile.model.graph import PASSED, TERMINAL, Edge, Graph, Node, NodeKind, TerminalStatus

if TYPE_CHECKING:
    from kxm_compile.diagnostics.diagnostic import Diagnostic

RunHistory = tuple[Sequence[TraceEntry], State]
"""A run's attempts so far, and its current state."""
ChangeMark = Literal["added", "removed", "changed"]
ChangeMarks = dict[tuple[str, str | None], ChangeMark]
"""By step id and outcome. The outcome None marks the step itself."""
Emphasis = Literal["plain", "taken", "faded"] | ChangeMark
ArrowRole = Literal["main", "branch", "loop"]

START_BOX_ID, FINISH_BOX_ID = "start", "finish"
MAX_ARROW_OUTCOMES = 64
_NON_PASSING_WEIGHT = 1000


class Box(NamedTuple):
    id: str
    """A generated id. User-defined names appear only in labels."""
    shape: NodeKind | Literal["start", "finish"]
    title: str
    details: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    emphasis: Emphasis = "plain"
    on_main_path: bool = True


class Arrow(NamedTuple):
    source: str
    target: str
    role: ArrowRole
    lines: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    emphasis: Emphasis = "plain"


class TerminalArrow(NamedTuple):
    """A transition to a terminal status, drawn beside its step to avoid long crossing arrows."""

    source: str
    terminal_status: TerminalStatus
    lines: tuple[str, ...]
    warnings: tuple[str, ...]
    emphasis: Emphasis

    @property
    def destination(self) -> str:
        return labels.format_terminal_status(self.terminal_status)


class Diagram(NamedTuple):
    title: str
    subtitle: Sequence[str]
    boxes: Sequence[Box]
    """From top to bottom."""
    arrows: Sequence[Arrow]
    terminal_arrows: Sequence[TerminalArrow]


def build_diagram(
    graph: Graph,
    findings: Iterable[Diagnostic] = (),
    history: RunHistory | None = None,
    marks: ChangeMarks | None = None,
) -> Diagram:
    """Return the diagram of `graph`, with `findings` and `marks`, and `history` highlighted."""
    return _DiagramBuilder(graph, findings, history, marks or {}).build_diagram()


def simulate_history(graph: Graph, trace: str | None) -> RunHistory | None:
    """Return the run of `trace`, or None without one. Raises `UsageError` if it is invalid."""
    if trace is None:
        return None
    run = simulate(graph, trace)
    return run.walk, run.state


class _EdgeGroup(NamedTuple):
    """The edges from one node to one target. None is a hub stage's default transition."""

    source: Node
    target: str
    terminal_status: TerminalStatus | None
    edges: list[Edge | None]


class _DiagramBuilder:
    def __init__(
        self,
        graph: Graph,
        findings: Iterable[Diagnostic],
        history: RunHistory | None,
        marks: ChangeMarks,
    ) -> None:
        self.graph = graph
        self.marks = marks
        self.history = history
        self.groups = [group for node in graph.nodes for group in _group_edges(graph, node)]
        self.main_path = _find_main_path(graph, self.groups)
        self.warnings: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
        for finding in findings:
            node = graph.nodes_by_id.get(finding.step or "")
            outcome = finding.outcome if node and finding.outcome in node.edges else None
            self.warnings[node.id if node else None, outcome].append(labels.format_finding(finding))
        walk = history[0] if history else ()
        self.attempt_counts = Counter(entry.step for entry in walk)
        self.transition_counts = Counter(_iter_taken_transitions(graph, walk))

    def build_diagram(self) -> Diagram:
        graph = self.graph
        main_groups = {group.source.id: group for group in self.main_path}
        main_steps = [graph.nodes[0].id]
        main_steps += [group.target for group in self.main_path if not group.terminal_status]
        nodes = _order_nodes(graph, main_steps)
        boxes = [Box(START_BOX_ID, "start", "")]
        boxes += [self.build_box(node, node.id in main_steps) for node in nodes]
        first_box_id = get_box_id(graph.nodes[0])
        arrows = [Arrow(START_BOX_ID, first_box_id, "main", emphasis=self.get_emphasis(True))]
        terminal_arrows = []
        for group in self.groups:
            status = group.terminal_status
            if group is main_groups.get(group.source.id):
                arrows.append(self.build_arrow(group, "main"))
                if status:
                    title = labels.format_terminal_status(status)
                    emphasis = "plain" if self.marks else arrows[-1].emphasis
                    boxes.append(Box(FINISH_BOX_ID, "finish", title, emphasis=emphasis))
            elif status:
                source, lines = get_box_id(group.source), self.format_outcomes(group)
                warnings, emphasis = self.get_annotations(group)
                terminal_arrows.append(TerminalArrow(source, status, lines, warnings, emphasis))
            else:
                is_back_edge = graph.nodes_by_id[group.target].index <= group.source.index
                arrows.append(self.build_arrow(group, "loop" if is_back_edge else "branch"))
        subtitle = [*labels.format_graph_summary(graph), *self.warnings[None, None]]
        if self.history:
            subtitle.append(labels.format_run_summary(self.history[1], len(self.history[0])))
        return Diagram(escape_line(graph.id), subtitle, boxes, arrows, terminal_arrows)

    def build_box(self, node: Node, on_main_path: bool) -> Box:
        details = list(labels.format_node_details(self.graph, node))
        state = self.history[1] if self.history else None
        is_current = state is not None and state.step == node.id
        if state and (self.attempt_counts[node.id] or is_current):
            details.append(
                labels.format_node_attempts(
                    self.attempt_counts[node.id], state if is_current else None
                )
            )
        mark = self.marks.get((node.id, None))
        return Box(
            id=get_box_id(node),
            shape=node.kind,
            title=labels.format_mark(mark) + escape_line(node.label),
            details=tuple(details),
            warnings=tuple(dict.fromkeys(self.warnings[node.id, None])),
            emphasis=mark or self.get_emphasis(is_current or self.attempt_counts[node.id] > 0),
            on_main_path=on_main_path,
        )

    def build_arrow(self, group: _EdgeGroup, role: ArrowRole) -> Arrow:
        target = (
            FINISH_BOX_ID
            if group.terminal_status
            else get_box_id(self.graph.nodes_by_id[group.target])
        )
        lines = self.format_outcomes(group)
        if role == "main" and lines == (PASSED,):
            lines = ()  # `passed` is implied on the main path.
        return Arrow(get_box_id(group.source), target, role, lines, *self.get_annotations(group))

    def format_outcomes(self, group: _EdgeGroup) -> tuple[str, ...]:
        lines = []
        for edge in group.edges[:MAX_ARROW_OUTCOMES]:
            key = _get_edge_key(group, edge)
            label = labels.format_edge(group.source, edge, self.transition_counts[key])
            lines.append(labels.format_mark(self.marks.get(key)) + label)
        # The hub does not limit the number of a stage's outcomes.
        if omitted_count := len(group.edges) - len(lines):
            lines.append(f"… {omitted_count:,} more")
        return tuple(lines)

    def get_annotations(self, group: _EdgeGroup) -> tuple[tuple[str, ...], Emphasis]:
        keys = [_get_edge_key(group, edge) for edge in group.edges]
        warnings = dict.fromkeys(text for key in keys for text in self.warnings[key])
        if marks := {self.marks.get(key) for key in keys} - {None}:
            is_uniform = len(marks) == 1 and all(key in self.marks for key in keys)
            return tuple(warnings), self.marks[keys[0]] if is_uniform else "changed"
        return tuple(warnings), self.get_emphasis(any(self.transition_counts[key] for key in keys))

    def get_emphasis(self, is_reached: bool) -> Emphasis:
        if self.history is None:
            return "plain"
        return "taken" if is_reached else "faded"


def _order_nodes(graph: Graph, main_path: Sequence[str]) -> list[Node]:
    """Return the nodes from top to bottom: each main-path node, then those declared after it."""
    sections: dict[str, list[Node]] = {step: [] for step in main_path}
    section = sections[main_path[0]]
    for node in graph.nodes:
        section = sections.get(node.id, section)
        section.append(node)
    return [node for section in sections.values() for node in section]


def get_box_id(node: Node) -> str:
    """Return the id of the box of `node`."""
    return f"n{node.index}"


def _get_edge_key(group: _EdgeGroup, edge: Edge | None) -> tuple[str, str]:
    return group.source.id, edge.outcome if edge else PASSED


def _group_edges(graph: Graph, node: Node) -> Iterable[_EdgeGroup]:
    targets: list[tuple[str, TerminalStatus | None, Edge | None]] = [
        (edge.target, edge.terminal_status, edge) for edge in node.edges.values()
    ]
    if node.retry and PASSED not in node.edges:
        next_nodes = graph.nodes[node.index + 1 : node.index + 2]
        targets.append(
            (next_nodes[0].id, None, None) if next_nodes else (TERMINAL, "completed", None)
        )
    groups: dict[tuple[str, TerminalStatus | None], _EdgeGroup] = {}
    for target, status, edge in targets:
        groups.setdefault((target, status), _EdgeGroup(node, target, status, [])).edges.append(edge)
    return groups.values()


def _find_main_path(graph: Graph, groups: Sequence[_EdgeGroup]) -> list[_EdgeGroup]:
    """Return the path to `completed` with the fewest non-passing edges, else the longest path."""
    import networkx as nx

    network: nx.DiGraph[str] = nx.DiGraph()
    network.add_node(graph.nodes[0].id)
    for group in groups:
        if group.terminal_status in (None, "completed"):
            has_pass = any(_get_edge_key(group, edge)[1] == PASSED for edge in group.edges)
            weight = 1 if has_pass else _NON_PASSING_WEIGHT
            network.add_edge(group.source.id, group.target, group=group, weight=weight)
    _, paths = nx.single_source_dijkstra(network, graph.nodes[0].id)
    assert isinstance(paths, dict)
    path = paths.get(TERMINAL) or max(paths.values(), key=len)
    return [network.edges[pair]["group"] for pair in pairwise(path)]


def _iter_taken_transitions(graph: Graph, walk: Sequence[TraceEntry]) -> Iterator[tuple[str, str]]:
    """Yield the step and outcome of each attempt that took a declared or default transition."""
    state = State.create_initial(graph)
    for entry in walk:
        update = advance(graph, state, entry.result)
        state = update.state
        if update.edge or (entry.result.passed and not state.reason):
            yield entry.step, entry.result.outcome
