"""SVG stamps: a comment that records a diagram's source, so that a committed SVG can be refreshed.

The stamp has a hash of the DOT source, because the SVG differs between Graphviz versions.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.paths import format_path, make_absolute, make_relative
from kxm_compile.drawing import render_diagram
from kxm_compile.drawing.annotation import build_annotated_diagram
from kxm_compile.drawing.diagram import Diagram
from kxm_compile.pipeline.file_walk import walk_files
from kxm_compile.pipeline.loading import load
from kxm_compile.pipeline.sources import parse_path_argument

STAMP_MARKER = "<!-- kxm-graph "
_STAMP_PATTERN = re.compile(rb"<!-- kxm-graph (\S+) -->")
MAX_STAMP_OFFSET_BYTES = 1 << 14


class RenderOptions(NamedTuple):
    """The inputs that are needed to render a diagram again."""

    source: Path
    workflow_id: str
    trace: str | None
    with_findings: bool


def render_stamped_svg(diagram: Diagram, options: RenderOptions, output_directory: Path) -> bytes:
    """Return the stamped SVG of `diagram`. The stamp's path is relative to `output_directory`."""
    source = make_relative(make_absolute(options.source), make_absolute(output_directory))
    fields = {
        "source": source.as_posix(),
        "id": options.workflow_id,
        "sha256": _compute_digest(diagram),
    }
    if options.trace is not None:
        fields["trace"] = options.trace
    if not options.with_findings:
        fields["findings"] = "no"
    # An XML comment must not contain two consecutive hyphens.
    stamp = urlencode(fields, safe="/", errors="surrogateescape").replace("--", "%2D%2D")
    svg = render_diagram(diagram, "svg")
    return svg.replace(b"<svg", f"{STAMP_MARKER}{stamp} -->\n<svg".encode(), 1)


def find_outdated_svgs(paths: Iterable[str]) -> Iterator[tuple[Path, bytes]]:
    """Yield each outdated stamped SVG under `paths`, with its new content.

    Raises `KxmError` if a path is missing, or if an SVG's workflow cannot be loaded.
    """
    for path in map(make_absolute, map(parse_path_argument, paths)):
        if not path.exists():
            raise UsageError("file_not_found", f"{format_path(path)}: no such file or directory")
        for svg in map(Path, walk_files(path, (".svg",))) if path.is_dir() else [path]:
            if stamp := _read_stamp(svg):
                source, trace = _resolve_source(svg, stamp["source"]), stamp.get("trace")
                options = RenderOptions(source, stamp["id"], trace, "findings" not in stamp)
                diagram = _rebuild_diagram(svg, options)
                if _compute_digest(diagram) != stamp["sha256"]:
                    yield svg, render_stamped_svg(diagram, options, svg.parent)


def list_source_candidates(svg: Path) -> list[Path]:
    """Return the paths at which the source of `svg` is searched; none if it has no stamp."""
    stamp = _read_stamp(svg)
    return [directory / stamp["source"] for directory in svg.parents] if stamp else []


def _rebuild_diagram(svg: Path, options: RenderOptions) -> Diagram:
    try:
        workflow = load(options.source, options.workflow_id)
        return build_annotated_diagram(workflow, options.trace, options.with_findings)
    except UsageError as error:
        raise KxmError(error.code, f"cannot redraw {format_path(svg)}: {error}") from error


def _read_stamp(svg: Path) -> dict[str, str] | None:
    with svg.open("rb") as file:
        match = _STAMP_PATTERN.search(file.read(MAX_STAMP_OFFSET_BYTES))
    query = match[1].decode("latin-1") if match else ""
    stamp = dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))
    return stamp if stamp.keys() >= {"source", "id", "sha256"} else None


def _resolve_source(svg: Path, relative_path: str) -> Path:
    # In an SVG saved from standard output, the path is relative to an ancestor directory.
    for candidate in list_source_candidates(svg):
        if candidate.exists():
            return make_absolute(candidate)
    message = (
        f"the source {relative_path} of {format_path(svg)} does not exist;"
        " regenerate or delete the SVG"
    )
    raise KxmError("file_not_found", message)


def _compute_digest(diagram: Diagram) -> str:
    return sha256(render_diagram(diagram, "dot")).hexdigest()
