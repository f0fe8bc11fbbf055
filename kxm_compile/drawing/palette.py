"""Diagram colors. A shape or a label always conveys the same information as the color."""

from typing import NamedTuple


class ShapeColors(NamedTuple):
    fill: str
    stroke: str


TEXT_COLOR, MUTED_COLOR, FADED_COLOR = "#1f2328", "#57606a", "#9aa4af"
LOOP_COLOR, WARNING_COLOR = "#9a6700", "#cf222e"

SHAPE_COLORS = {
    "agent": ShapeColors("#ddf4ff", "#0969da"),
    "stage": ShapeColors("#ddf4ff", "#0969da"),
    "moa": ShapeColors("#f3e8ff", "#8250df"),
    "gate": ShapeColors("#d8f5f0", "#0f766e"),
    "approval": ShapeColors("#fff1c2", "#9a6700"),
    "wait": ShapeColors("#f0f2f5", "#57606a"),
    "start": ShapeColors(TEXT_COLOR, TEXT_COLOR),
    "finish": ShapeColors("#dafbe1", "#1a7f37"),
    "completed": ShapeColors("#dafbe1", "#1a7f37"),
    "failed": ShapeColors("#ffebe9", "#a40e26"),
    "cancelled": ShapeColors("#f0f2f5", "#57606a"),
    "faded": ShapeColors("#ffffff", FADED_COLOR),
}
CHANGE_COLORS = {
    "added": ShapeColors("#dafbe1", "#1a7f37"),
    "removed": ShapeColors("#ffebe9", "#cf222e"),
    "changed": ShapeColors("#fff8c5", "#bc4c00"),
}
SHAPE_COLORS |= CHANGE_COLORS
