"""The handler of `kxm graph`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from kxm_compile import load
from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.paths import format_path
from kxm_compile.base.terminal import escape_line
from kxm_compile.drawing import DiagramFormat, render_diagram
from kxm_compile.drawing.annotation import build_annotated_diagram
from kxm_compile.drawing.diagram import build_diagram
from kxm_compile.drawing.stamps import RenderOptions, find_outdated_svgs, render_stamped_svg
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run, is_json_output
from kxm_exec.cli.framework.output import ExitCode, print_result
from kxm_exec.cli.framework.workflow_argument import resolve_workflow_argument

_FORMATS_BY_EXTENSION: dict[str, DiagramFormat] = {
    ".svg": "svg",
    ".png": "png",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
}


def draw_graph(
    paths: tuple[str, ...],
    workflow_id: str | None,
    output_file: str | None,
    diagram_format: DiagramFormat | None,
    trace: str | None,
    run_id: str | None,
    show_statistics: bool,
    since_ms: int | None,
    until_ms: int | None,
    show_findings: bool,
    refresh: bool,
    staged: bool,
) -> None:
    """Draw a workflow or a stored run, or refresh SVGs. Raises `UsageError` for invalid options."""
    if staged and not refresh:
        raise click.UsageError("--staged requires --refresh.")
    if show_statistics and (refresh or run_id or trace is not None):
        raise click.UsageError("--stats cannot be combined with --refresh, --run or --trace.")
    if not show_statistics and (since_ms, until_ms) != (None, None):
        raise click.UsageError("--since and --until require --stats.")
    if refresh:
        _refresh_diagrams(paths, staged=staged)
        return
    if len(paths) > 1 or (run_id and (paths or trace)):
        raise UsageError("workflow_required", "specify either one WORKFLOW or --run ID")
    output_path = None if output_file is None or output_file == "-" else Path(output_file)
    diagram_format = diagram_format or infer_diagram_format(output_path)
    if run_id:
        _output_diagram(_render_run(run_id, diagram_format), diagram_format, output_path)
        return

    path, workflow_id = resolve_workflow_argument(paths[0] if paths else None, workflow_id)
    workflow = load(path, workflow_id)
    if output_path and output_path.exists() and output_path.samefile(workflow.document.name):
        message = f"--output {output_path} is the workflow file itself; specify another file"
        raise UsageError("usage_error", message)
    diagram = build_annotated_diagram(workflow, trace, show_findings)
    if show_statistics:
        from kxm_exec.cli.statistics.diagram import add_statistics

        # It has no stamp, because `--refresh` could not redraw it from the workflow alone.
        diagram = add_statistics(diagram, workflow, since_ms, until_ms)
        content = render_diagram(diagram, diagram_format)
    elif diagram_format == "svg":
        options = RenderOptions(Path(path), workflow.graph.id, trace, show_findings)
        output_directory = output_path.parent if output_path else Path()
        content = render_stamped_svg(diagram, options, output_directory)
    else:
        content = render_diagram(diagram, diagram_format)
    _output_diagram(content, diagram_format, output_path)


def infer_diagram_format(output_path: Path | None) -> DiagramFormat:
    """Return the format of `output_path`, SVG for None. Raises `format_unknown`."""
    if output_path is None:
        return "svg"
    if diagram_format := _FORMATS_BY_EXTENSION.get(output_path.suffix.lower()):
        return diagram_format
    hint = "use the extension .svg, .png, .dot or .mmd, or specify --format"
    raise UsageError("format_unknown", f"cannot infer the format of {output_path.name}; {hint}")


def _render_run(run_id: str, diagram_format: DiagramFormat) -> bytes:
    from kxm_exec.queries.routing import get_path_taken

    path_taken = get_path_taken(run_id, get_workspace_option())
    if path_taken is None:
        raise KxmError("run_not_found", f"neither this project nor its hub has a run {run_id}")
    workflow, entries, state = path_taken
    return render_diagram(build_diagram(workflow.graph, history=(entries, state)), diagram_format)


def _output_diagram(
    content: bytes, diagram_format: DiagramFormat, output_path: Path | None
) -> None:
    if output_path:
        write_diagram(output_path, content)
        verb = "would write" if is_dry_run() else "wrote"
        print_result(f"{verb} {output_path}", file=str(output_path), format=diagram_format)
    elif diagram_format == "png" and (is_json_output() or sys.stdout.isatty()):
        raise UsageError("usage_error", "PNG output requires a file: add -o diagram.png")
    elif is_json_output():
        print_result("", format=diagram_format, content=content.decode())
    else:
        click.echo(content, nl=False)


def _refresh_diagrams(paths: Sequence[str], *, staged: bool) -> None:
    """Redraw the SVGs that differ from their workflows, and exit 1 if there are any."""
    export = None
    if staged:
        from kxm_exec.cli.authoring.staged_diagrams import enter_staged_diagram_tree

        export, paths = enter_staged_diagram_tree(paths)
    verb = "would redraw" if is_dry_run() else "redrew"
    outdated_names, lines = [], []
    for svg_path, content in find_outdated_svgs(paths or ["."]):
        name = format_path(svg_path)
        outdated_names.append(name)
        if export and name in export.list_modified():
            hint = "stage it, or run `kxm graph --refresh` first"
            lines.append(f"{name} is outdated in the index and has unstaged changes; {hint}")
        else:
            write_diagram(export.working_tree / name if export else svg_path, content)
            lines.append(f"{verb} {name}")
    text = "\n".join(map(escape_line, lines)) or "every diagram is current"
    print_result(text, ok=not outdated_names, files=outdated_names)
    sys.exit(ExitCode.FAILED if outdated_names else ExitCode.OK)


def write_diagram(path: Path, content: bytes) -> None:
    """Write `content` to `path`, unless this is a dry run."""
    if not is_dry_run():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
