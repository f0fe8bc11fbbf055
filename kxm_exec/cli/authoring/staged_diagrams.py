"""Exports the staged SVGs and their sources for `kxm graph --refresh --staged`."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.base.paths import make_absolute, make_relative
from kxm_compile.base.repository import find_repository_root
from kxm_compile.drawing.stamps import STAMP_MARKER, list_source_candidates
from kxm_exec.cli.framework.staged import StagedPaths, enter_staged_tree
from kxm_exec.integrations.git_export import GitExport


def enter_staged_diagram_tree(paths: Sequence[str]) -> StagedPaths:
    """Return `enter_staged_tree(paths)`, with the stamped SVGs and their sources exported too."""
    staged_paths = enter_staged_tree(paths)
    export = staged_paths.export
    for name in export.add_matching((".svg",), STAMP_MARKER):
        if (export.directory / name).is_file():
            _export_diagram_source(export, name)
    return staged_paths


def _export_diagram_source(export: GitExport, name: str) -> None:
    """Export the source of the SVG `name`, or unstamp it if another repository has the source."""
    svg_path = export.directory / name
    for candidate in list_source_candidates(svg_path):
        source_path = make_relative(candidate, export.directory)
        export.add_paths([source_path.as_posix()])
        if candidate.exists():
            return
        original_path = make_absolute(export.working_tree / source_path)
        if original_path.exists() and find_repository_root(original_path) != export.working_tree:
            svg_path.write_bytes(b"")
            return
