"""Loads the workflows of one version, and pairs them with those of another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.paths import make_relative
from kxm_compile.diagnostics.diagnostic import sort_diagnostics
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diff.matching import match_ids
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.pipeline.compiler import CompilationUnit, compile_file, compile_project_workflow
from kxm_compile.pipeline.discovery import discover_sources
from kxm_compile.pipeline.project_compiler import compile_project
from kxm_compile.pipeline.sources import ProjectSource, Source


class VersionEntry(NamedTuple):
    workflow: Workflow
    file: Path
    """Relative to the version's base directory, so that it is comparable between versions."""


WorkflowPair = tuple[Workflow | None, Workflow | None]


def load_version(paths: Iterable[Path], base_directory: Path) -> list[VersionEntry]:
    """Return the workflows at `paths`. Raises `LoadError` if a definition has errors."""
    units = [unit for source in discover_sources(paths) for unit in _compile_source(source) if unit]
    errors = [finding for unit in units for finding in unit.findings if finding.severity == "error"]
    if errors:
        raise LoadError(sort_diagnostics(map(resolve_finding, errors)))
    return [
        VersionEntry(workflow, make_relative(Path(workflow.document.name), base_directory))
        for unit in units
        for workflow in unit.workflows
    ]


def pair_workflows(old: Sequence[VersionEntry], new: Sequence[VersionEntry]) -> list[WorkflowPair]:
    """Return each workflow with its other version, or with None if it was added or removed."""
    old_by_new: dict[VersionEntry, VersionEntry] = {}
    # Workflows in different directories or hub files can have the same id.
    scopes: list[Callable[[VersionEntry], Hashable]] = [
        lambda entry: entry.file,
        lambda entry: (entry.file.parent, entry.workflow.graph.plane),
        lambda entry: entry.workflow.graph.plane,
    ]
    for get_scope in scopes:
        paired = {*old_by_new, *old_by_new.values()}
        groups: dict[Hashable, list[dict[str, VersionEntry]]] = defaultdict(lambda: [{}, {}])
        for side_index, entries in enumerate((old, new)):
            for entry in entries:
                if entry not in paired:
                    groups[get_scope(entry)][side_index].setdefault(entry.workflow.graph.id, entry)
        for old_group, new_group in groups.values():
            new_ids = match_ids("workflow", _get_aliases(old_group), _get_aliases(new_group))
            for old_id, new_id in new_ids.items():
                old_by_new[new_group[new_id]] = old_group[old_id]
    if len(old) == len(new) == 1 and old[0].workflow.graph.plane == new[0].workflow.graph.plane:
        old_by_new[new[0]] = old[0]
    pairs: list[WorkflowPair] = [
        (old_by_new[entry].workflow if entry in old_by_new else None, entry.workflow)
        for entry in new
    ]
    paired = set(old_by_new.values())
    return pairs + [(entry.workflow, None) for entry in old if entry not in paired]


def _get_aliases(entries: dict[str, VersionEntry]) -> dict[str, Sequence[str]]:
    return {name: entry.workflow.document.get("aliases") or () for name, entry in entries.items()}


def _compile_source(source: Source) -> Iterator[CompilationUnit | None]:
    if not isinstance(source, ProjectSource):
        yield compile_file(source)
        return
    project_unit = compile_project(source.root)
    assert project_unit.project
    yield project_unit
    for path in project_unit.workflow_files.values():
        if source.selected_paths is None or path in source.selected_paths:
            yield compile_project_workflow(path, project_unit.project)
