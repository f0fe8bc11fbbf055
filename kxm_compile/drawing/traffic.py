"""Adds the traffic of many runs to a diagram."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kxm_compile.base.formatting import format_count
from kxm_compile.drawing.diagram import FINISH_BOX_ID, START_BOX_ID, Diagram, Emphasis, get_box_id
from kxm_compile.model.graph import PASSED, Graph


class StepTraffic(NamedTuple):
    details: Sequence[str]
    """The lines to add to the step's box."""
    transition_counts: Mapping[str, int]
    """By outcome."""


def add_traffic(
    diagram: Diagram, graph: Graph, summary: str, steps: Mapping[str, StepTraffic]
) -> Diagram:
    """Return `diagram` with a count on each arrow. What no run reached is faded."""
    box_ids = {node.id: get_box_id(node) for node in graph.nodes}
    details = {box_ids[step]: steps[step].details for step in steps if step in box_ids}
    counts = _count_arrow_uses(graph, box_ids, steps)

    def get_labels(lines: tuple[str, ...], count: int) -> tuple[tuple[str, ...], Emphasis]:
        return ((*lines, format_count(count, "time")), "plain") if count else (lines, "faded")

    boxes = []
    for box in diagram.boxes:
        if box.id in details:
            box = box._replace(details=(*box.details, *details[box.id]))
        elif box.id not in (START_BOX_ID, FINISH_BOX_ID):
            box = box._replace(emphasis="faded")
        boxes.append(box)
    arrows = []
    for arrow in diagram.arrows:
        if arrow.source != START_BOX_ID:
            is_last = arrow.target == FINISH_BOX_ID
            count = counts[arrow.source, "completed" if is_last else arrow.target]
            lines, emphasis = get_labels(arrow.lines, count)
            arrow = arrow._replace(lines=lines, emphasis=emphasis)
        arrows.append(arrow)
    terminal_arrows = []
    for terminal in diagram.terminal_arrows:
        count = counts[terminal.source, terminal.terminal_status]
        lines, emphasis = get_labels(terminal.lines, count)
        terminal_arrows.append(terminal._replace(lines=lines, emphasis=emphasis))
    return diagram._replace(
        subtitle=[*diagram.subtitle, summary],
        boxes=boxes,
        arrows=arrows,
        terminal_arrows=terminal_arrows,
    )


def _count_arrow_uses(
    graph: Graph, box_ids: Mapping[str, str], steps: Mapping[str, StepTraffic]
) -> Counter[tuple[str, str]]:
    """Return the transitions by source box, and target box or terminal status."""
    counts: Counter[tuple[str, str]] = Counter()
    next_targets = [*list(box_ids.values())[1:], "completed"]
    for node, next_target in zip(graph.nodes, next_targets, strict=True):
        for outcome, count in steps[node.id].transition_counts.items() if node.id in steps else ():
            if edge := node.edges.get(outcome):
                counts[box_ids[node.id], edge.terminal_status or box_ids[edge.target]] += count
            elif node.retry and outcome == PASSED:
                counts[box_ids[node.id], next_target] += count
    return counts
