"""Computes the position of every diagram element, in points, with the y axis pointing down.

A workflow is an ordered list, so it needs no general graph layout: each step has a row, the main
path is one column, and every other arrow follows a vertical lane beside it. Graphviz's own layout
routes loops across the main path, takes minutes on a dense graph, and differs between machines.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from kxm_compile.drawing.diagram import Arrow, Box, Diagram, TerminalArrow

Point = tuple[float, float]

HEADING_SIZE, TITLE_SIZE, SMALL_SIZE = 17, 13, 10
LINE_HEIGHT = 14
PADDING = 12
_LEFT, _RIGHT = -1, 1
_ROW_GAP, _LANE_GAP, _PORT_GAP = 22, 14, 7
_BADGE_HEIGHT = 18
_BRANCH_OFFSET = 26
MIN_BOX_WIDTH = 170
MAX_ALIGNED_LABEL_WIDTH = 190


class Rectangle(NamedTuple):
    """A rectangle whose center is (`x`, `y`)."""

    x: float
    y: float
    width: float
    height: float

    def get_side_x(self, side: int) -> float:
        return self.x + side * self.width / 2


class Polyline(NamedTuple):
    corners: Sequence[Point]
    label: Rectangle
    is_right_aligned: bool = False


class DiagramLayout(NamedTuple):
    heading: Rectangle
    boxes: dict[str, Rectangle]
    badges: dict[TerminalArrow, Rectangle]
    lines: dict[Arrow | TerminalArrow, Polyline]


def compute_layout(diagram: Diagram) -> DiagramLayout:
    """Return the geometry of the heading and of every box, badge and arrow in `diagram`."""
    return _LayoutBuilder(diagram).build_layout()


class _LayoutBuilder:
    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self.rows = {box.id: row for row, box in enumerate(diagram.boxes)}
        self.width = max(MIN_BOX_WIDTH, *map(_measure_box_width, diagram.boxes))
        self.main_arrows = {arrow.source: arrow for arrow in diagram.arrows if arrow.role == "main"}
        self.outgoing: dict[tuple[str, int], list[Arrow | TerminalArrow]] = defaultdict(list)
        self.incoming: dict[tuple[str, int], list[Arrow]] = defaultdict(list)
        main_box_ids = {box.id for box in diagram.boxes if box.on_main_path}
        for arrow in diagram.arrows:
            if arrow.role != "main":
                is_left = arrow.role == "loop" and {arrow.source, arrow.target} <= main_box_ids
                side = _LEFT if is_left else _RIGHT
                self.outgoing[arrow.source, side].append(arrow)
                self.incoming[arrow.target, side].append(arrow)
        for terminal_arrow in diagram.terminal_arrows:
            self.outgoing[terminal_arrow.source, _RIGHT].append(terminal_arrow)
        # Terminal badges are aligned in a column, except after an unusually long label.
        self.terminal_label_width = min(
            MAX_ALIGNED_LABEL_WIDTH,
            max(map(_measure_label_width, diagram.terminal_arrows), default=0),
        )
        self.boxes: dict[str, Rectangle] = {}
        self.badges: dict[TerminalArrow, Rectangle] = {}
        self.lines: dict[Arrow | TerminalArrow, Polyline] = {}
        self.incoming_ports: dict[tuple[str, int], Point] = {}
        self.extents: dict[int, list[float]] = {_LEFT: [], _RIGHT: []}
        """The distance from the main path to the outermost element, by side and row."""

    def build_layout(self) -> DiagramLayout:
        top = 0.0
        for box in self.diagram.boxes:
            bounds = self.boxes[box.id] = self.compute_box_bounds(box, top)
            for side in (_LEFT, _RIGHT):
                self.extents[side].append(self.add_ports(box.id, side))
            main_arrow = self.main_arrows.get(box.id)
            top += (
                bounds.height + _ROW_GAP + (_measure_label_height(main_arrow) if main_arrow else 0)
            )
        for arrow in self.main_arrows.values():
            self.add_main_arrow(arrow)
        for key in sorted(self.incoming, key=lambda key: len(self.get_spanned_rows(key))):
            self.add_lane(key)
        return DiagramLayout(self.compute_heading_bounds(), self.boxes, self.badges, self.lines)

    def compute_box_bounds(self, box: Box, top: float) -> Rectangle:
        if box.shape == "start":
            return Rectangle(0, top + 5, 10, 10)
        if box.shape == "finish":
            return Rectangle(0, top + 15, _measure_box_width(box), 30)
        text_height = 33 + LINE_HEIGHT * (len(box.details) + len(box.warnings))
        height = max(
            text_height, *(self.compute_ports_height(box.id, side) + 10 for side in (_LEFT, _RIGHT))
        )
        x = 0 if box.on_main_path else _BRANCH_OFFSET + self.width / 2
        return Rectangle(x, top + height / 2, self.width, height)

    def compute_ports_height(self, box: str, side: int) -> float:
        incoming_height = LINE_HEIGHT if (box, side) in self.incoming else 0
        return incoming_height + sum(
            _measure_label_height(arrow) + _PORT_GAP for arrow in self.outgoing[box, side]
        )

    def add_ports(self, box: str, side: int) -> float:
        """Stack the incoming port and the outgoing ports on `side`, and return their extent."""
        bounds = self.boxes[box]
        side_x = bounds.get_side_x(side)
        y = bounds.y - self.compute_ports_height(box, side) / 2
        extent = side * side_x + _LANE_GAP
        if (box, side) in self.incoming:
            self.incoming_ports[box, side] = side_x, y + LINE_HEIGHT / 2
            y += LINE_HEIGHT
        for arrow in self.outgoing[box, side]:
            width, height = _measure_label_width(arrow), _measure_label_height(arrow)
            label = Rectangle(side_x + side * (8 + width / 2), y + height / 2 - 2, width, height)
            y += height
            corners = [(side_x, y)]
            outer_x = label.get_side_x(side)
            if isinstance(arrow, TerminalArrow):
                corners.append((max(outer_x, side_x + 8 + self.terminal_label_width) + 14, y))
                badge_width = (
                    _measure_text_width(arrow.destination, SMALL_SIZE, bold=True) + PADDING
                )
                self.badges[arrow] = Rectangle(
                    corners[-1][0] + badge_width / 2, y, badge_width, _BADGE_HEIGHT
                )
                outer_x = self.badges[arrow].get_side_x(side)
            self.lines[arrow] = Polyline(corners, label, side == _LEFT)
            extent = max(extent, side * outer_x)
            y += _PORT_GAP
        return extent

    def add_main_arrow(self, arrow: Arrow) -> None:
        above, below = self.boxes[arrow.source], self.boxes[arrow.target]
        start, end = above.y + above.height / 2, below.y - below.height / 2
        width, height = _measure_label_width(arrow), _measure_label_height(arrow)
        label = Rectangle(8 + width / 2, start + 8 + height / 2, width, height)
        self.lines[arrow] = Polyline([(0, start), (0, end)], label)

    def get_spanned_rows(self, key: tuple[str, int]) -> range:
        rows = [self.rows[key[0]], *(self.rows[arrow.source] for arrow in self.incoming[key])]
        return range(min(rows), max(rows) + 1)

    def add_lane(self, key: tuple[str, int]) -> None:
        """Route the arrows into one side of a box along a lane outside the rows that it spans."""
        side, rows = key[1], self.get_spanned_rows(key)
        extent = max(self.extents[side][row] for row in rows) + _LANE_GAP
        self.extents[side][rows.start : rows.stop] = [extent] * len(rows)
        port = self.incoming_ports[key]
        for arrow in self.incoming[key]:
            start = self.lines[arrow].corners[0]
            corners = [start, (side * extent, start[1]), (side * extent, port[1]), port]
            self.lines[arrow] = self.lines[arrow]._replace(corners=corners)

    def compute_heading_bounds(self) -> Rectangle:
        title = _measure_text_width(self.diagram.title, HEADING_SIZE, bold=True)
        width = max(title, *_measure_line_widths(self.diagram.subtitle, bold=True))
        height = 26 + LINE_HEIGHT * len(self.diagram.subtitle)
        return Rectangle(-max(self.extents[_LEFT]) + width / 2, -6 - height / 2, width, height)


def _measure_box_width(box: Box) -> float:
    title = _measure_text_width(box.title, TITLE_SIZE, bold=True)
    return 2 * PADDING + max(
        [title, *_measure_line_widths(box.details), *_measure_line_widths(box.warnings, bold=True)]
    )


def _measure_label_width(arrow: Arrow | TerminalArrow) -> float:
    return max(
        [0, *_measure_line_widths(arrow.lines), *_measure_line_widths(arrow.warnings, bold=True)]
    )


def _measure_label_height(arrow: Arrow | TerminalArrow) -> float:
    return LINE_HEIGHT * (len(arrow.lines) + len(arrow.warnings))


def _measure_line_widths(lines: Iterable[str], bold: bool = False) -> Iterator[float]:
    return (_measure_text_width(line, SMALL_SIZE, bold) for line in lines)


def _measure_text_width(text: str, size: int, bold: bool = False) -> float:
    """Return an upper estimate of the text width in common sans-serif fonts."""
    return size * (1.13 if bold else 1) * sum(map(_get_em_width, text))


def _get_em_width(character: str) -> float:
    if character in " iljtfr.,:;!|'()-·":
        return 0.38
    if character in "mwMW@%&<>+=" or east_asian_width(character) in "WF":
        return 1.0
    return 0.62 if character.isascii() and not character.isupper() else 0.8
