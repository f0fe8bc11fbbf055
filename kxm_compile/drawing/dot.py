"""Renders a diagram as Graphviz DOT, with a fixed position for every element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from math import dist

import graphviz

from kxm_compile.drawing.diagram import Arrow, Box, Diagram, Emphasis, TerminalArrow
from kxm_compile.drawing.layout import (
    HEADING_SIZE,
    PADDING,
    SMALL_SIZE,
    TITLE_SIZE,
    Point,
    Polyline,
    Rectangle,
    compute_layout,
)
from kxm_compile.drawing.palette import (
    CHANGE_COLORS,
    FADED_COLOR,
    LOOP_COLOR,
    MUTED_COLOR,
    SHAPE_COLORS,
    TEXT_COLOR,
    WARNING_COLOR,
)

_FONT = "Helvetica,Arial,sans-serif"
_SHAPES = {
    "agent": {"style": "filled,rounded"},
    "stage": {"style": "filled,rounded"},
    "moa": {"shape": "box3d"},
    "gate": {"style": "filled,diagonals"},
    "approval": {"shape": "note"},
    "wait": {"style": "filled,rounded,dashed"},
    "start": {"shape": "circle"},
    "finish": {"style": "filled,rounded"},
}
_ROLE_COLORS = {"main": TEXT_COLOR, "branch": MUTED_COLOR, "loop": LOOP_COLOR}
_ARROWHEAD_LENGTH = 8
_CORNER_RADIUS = 7
_POINTS_PER_INCH = 72


def render_dot(diagram: Diagram) -> str:
    """Return the DOT source of `diagram`."""
    layout = compute_layout(diagram)
    dot = graphviz.Digraph(
        "workflow",
        graph_attr={"layout": "nop2", "bgcolor": "white", "pad": "0.25"},
        node_attr={"fontname": _FONT, "shape": "box", "style": "filled", "fixedsize": "true"},
        edge_attr={"fontname": _FONT, "arrowsize": "0.7"},
    )
    heading = [_format_row(diagram.title, HEADING_SIZE, TEXT_COLOR, bold=True)]
    heading += [_format_row(text, SMALL_SIZE, MUTED_COLOR) for text in diagram.subtitle]
    label = _format_table(heading, layout.heading.width)
    dot.node(
        "heading",
        label,
        shape="none",
        style="",
        margin="0",
        **_build_geometry_attributes(layout.heading),
    )
    # Arrows share lanes and are drawn in source order, so highlighted sources must come last.
    highlighted_sources = {
        arrow.source
        for arrow in diagram.arrows
        if arrow.emphasis == "taken" and arrow.role != "main"
    }
    for box in sorted(diagram.boxes, key=lambda box: box.id in highlighted_sources):
        _add_box(dot, box, layout.boxes[box.id])
    for arrow in diagram.arrows:
        _add_arrow(dot, arrow, arrow.target, layout.lines[arrow], _ROLE_COLORS[arrow.role])
    for index, terminal_arrow in enumerate(diagram.terminal_arrows):
        _add_badge(dot, f"exit{index}", terminal_arrow, layout.badges[terminal_arrow])
        _add_arrow(dot, terminal_arrow, f"exit{index}", layout.lines[terminal_arrow], MUTED_COLOR)
    return str(dot.source)


def _add_box(dot: graphviz.Digraph, box: Box, bounds: Rectangle) -> None:
    colors = SHAPE_COLORS.get(box.emphasis) or SHAPE_COLORS[box.shape]
    rows = [_format_row(box.title, TITLE_SIZE, _get_color(TEXT_COLOR, box.emphasis), bold=True)]
    rows += [
        _format_row(text, SMALL_SIZE, _get_color(MUTED_COLOR, box.emphasis)) for text in box.details
    ]
    rows += [_format_row(text, SMALL_SIZE, WARNING_COLOR, bold=True) for text in box.warnings]
    has_plain_label = box.shape in ("start", "finish")
    dot.node(
        box.id,
        box.title if has_plain_label else _format_table(rows, bounds.width - 2 * PADDING),
        fillcolor=colors.fill,
        color=colors.stroke,
        fontcolor=colors.stroke,
        penwidth=_format_pen_width(1.2, box.emphasis),
        margin="0",
        **_SHAPES[box.shape],
        **_build_geometry_attributes(bounds),
    )


def _add_badge(
    dot: graphviz.Digraph, name: str, terminal_arrow: TerminalArrow, bounds: Rectangle
) -> None:
    colors = SHAPE_COLORS[
        "faded" if terminal_arrow.emphasis == "faded" else terminal_arrow.terminal_status
    ]
    dot.node(
        name,
        terminal_arrow.destination,
        style="filled,rounded",
        fillcolor=colors.fill,
        color=colors.stroke,
        fontcolor=colors.stroke,
        fontsize=str(SMALL_SIZE),
        penwidth=_format_pen_width(0.6, terminal_arrow.emphasis),
        margin="0",
        **_build_geometry_attributes(bounds),
    )


def _add_arrow(
    dot: graphviz.Digraph, arrow: Arrow | TerminalArrow, target: str, line: Polyline, color: str
) -> None:
    align = "right" if line.is_right_aligned else "left"
    line_color = _get_color(color, arrow.emphasis)
    rows = [_format_row(text, SMALL_SIZE, line_color, align=align) for text in arrow.lines]
    rows += [
        _format_row(text, SMALL_SIZE, WARNING_COLOR, bold=True, align=align)
        for text in arrow.warnings
    ]
    label = (
        {"label": _format_table(rows, line.label.width), "lp": _format_point(line.label[:2])}
        if rows
        else {}
    )
    width = _format_pen_width(1.7 if color == TEXT_COLOR else 1.1, arrow.emphasis)
    dot.edge(
        arrow.source,
        target,
        pos=_format_spline(line.corners),
        color=line_color,
        penwidth=width,
        style="dashed" if arrow.emphasis == "removed" else None,
        **label,
    )


def _format_spline(corners: Sequence[Point]) -> str:
    """Return a Graphviz spline: straight segments through `corners`, with rounded joints."""
    *body, tip = corners
    points = [body[0]]
    for before, corner, after in zip(body, body[1:], corners[2:], strict=False):
        curve_start, curve_end = (
            _move_toward(corner, before, _CORNER_RADIUS),
            _move_toward(corner, after, _CORNER_RADIUS),
        )
        points += [points[-1], curve_start, curve_start, corner, corner, curve_end]
    arrowhead_base = _move_toward(tip, body[-1], _ARROWHEAD_LENGTH)
    points += [points[-1], arrowhead_base, arrowhead_base]
    return f"e,{_format_point(tip)} {' '.join(map(_format_point, points))}"


def _move_toward(start: Point, target: Point, distance: float) -> Point:
    fraction = min(0.5, distance / dist(start, target))
    return start[0] + fraction * (target[0] - start[0]), start[1] + fraction * (
        target[1] - start[1]
    )


def _format_point(point: Point) -> str:
    return f"{point[0]:.1f},{-point[1]:.1f}"


def _build_geometry_attributes(bounds: Rectangle) -> dict[str, str]:
    inches = {
        "width": f"{bounds.width / _POINTS_PER_INCH:.3f}",
        "height": f"{bounds.height / _POINTS_PER_INCH:.3f}",
    }
    return {"pos": _format_point(bounds[:2]), **inches}


def _format_table(rows: Iterable[str], width: float) -> str:
    # Aligned text keeps its position if the viewer's font differs from the measured one.
    spacing = 'border="0" cellspacing="0" cellpadding="0"'
    return f'<<table {spacing} width="{width:.0f}">{"".join(rows)}</table>>'


def _format_row(
    text: str, size: int, color: str, *, bold: bool = False, align: str = "left"
) -> str:
    # Graphviz expands escapes such as `\N` even in HTML labels.
    markup = escape(text).replace("\\", "\\\\") or " "
    if bold:
        markup = f"<b>{markup}</b>"
    font = f'<font point-size="{size}" color="{color}">{markup}</font>'
    return f'<tr><td align="{align}" height="{size + 4}">{font}</td></tr>'


def _get_color(color: str, emphasis: Emphasis) -> str:
    if emphasis in CHANGE_COLORS:
        return CHANGE_COLORS[emphasis].stroke
    return FADED_COLOR if emphasis == "faded" else color


def _format_pen_width(width: float, emphasis: Emphasis) -> str:
    return str(2.4 if emphasis == "taken" or emphasis in CHANGE_COLORS else width)
