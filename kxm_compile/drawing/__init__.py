"""Workflow diagrams. A `Diagram` is format-independent, and each format has a renderer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from kxm_compile.base.errors import UsageError
from kxm_compile.drawing.diagram import Diagram, build_diagram, simulate_history
from kxm_compile.model.workflow import Workflow

if TYPE_CHECKING:
    from kxm_compile.diagnostics.diagnostic import Diagnostic

DiagramFormat = Literal["svg", "png", "dot", "mermaid"]


def render(
    workflow: Workflow,
    format: DiagramFormat = "svg",
    *,
    trace: str | None = None,
    findings: Iterable[Diagnostic] = (),
) -> bytes:
    """Return a diagram of `workflow` with `findings` marked and the run of `trace` highlighted.

    Raises `UsageError` for an invalid `format` or `trace`.
    """
    return render_diagram(
        build_diagram(workflow.graph, findings, simulate_history(workflow.graph, trace)), format
    )


def render_diagram(diagram: Diagram, format: DiagramFormat) -> bytes:
    """Return `diagram` in `format`. Raises `UsageError` for an unknown format."""
    if format == "mermaid":
        from kxm_compile.drawing.mermaid import render_mermaid

        return render_mermaid(diagram).encode()
    from kxm_compile.drawing.dot import render_dot
    from kxm_compile.drawing.images import render_image

    if format == "dot":
        return render_dot(diagram).encode()
    if format in ("svg", "png"):
        return render_image(render_dot(diagram), format, len(diagram.boxes))
    raise UsageError(
        "format_unknown", f"invalid format `{format}`; expected svg, png, dot or mermaid"
    )
