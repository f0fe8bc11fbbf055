"""Loads valid workflows for drawing, simulation and execution."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from kxm_compile.base import source_files
from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_list, format_suggestion
from kxm_compile.base.parallel import run_jobs
from kxm_compile.base.paths import is_project_root, make_absolute
from kxm_compile.diagnostics.diagnostic import Diagnostic, sort_diagnostics
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diagnostics.findings import has_errors
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.pipeline.compiler import (
    CompilationUnit,
    collect_workflow_errors,
    compile_file,
    compile_project_workflow,
)
from kxm_compile.pipeline.discovery import discover_sources
from kxm_compile.pipeline.project_compiler import compile_project, resolve_workflow_id
from kxm_compile.pipeline.sources import (
    FileSource,
    ProjectSource,
    get_hub_source,
    parse_path_argument,
)


def load(path: str | os.PathLike[str], id: str | None = None) -> Workflow:
    """Return the workflow with `id` from the file or project directory at `path`.

    Without `id`, return the file's only workflow or the project's default workflow. Raises
    `LoadError` if the workflow or a project file has errors, and `UsageError` if the arguments
    do not identify exactly one workflow.
    """
    path = make_absolute(parse_path_argument(path))
    if source_files.is_directory(path):
        root = path.parent if path.name == ".kxm" else path
        if not is_project_root(root):
            message = f"{path} is not a KXM project; specify a workflow file"
            raise UsageError("project_required", message)
        return load_project_workflow(root, id, check_all_workflows=False)
    return select_workflow(load_workflows(path), id, path.name)


def load_workflows(path: str | os.PathLike[str]) -> Sequence[Workflow]:
    """Return every workflow in the file at `path`. Raises `LoadError` if there are errors."""
    source = discover_sources([path])[-1]
    if isinstance(source, FileSource):
        return _require_valid_workflows(compile_file(source))
    if isinstance(source, ProjectSource) and source.selected_paths:
        project_unit = compile_project(source.root)
        assert project_unit.project
        readable_paths = source.selected_paths & set(project_unit.workflow_files.values())
        units = [compile_project_workflow(file, project_unit.project) for file in readable_paths]
        return _require_valid_workflows(project_unit, *units)
    return ()


def load_project_workflow(
    root: Path, name: str | None = None, *, check_all_workflows: bool = True
) -> Workflow:
    """Return the workflow with the id or alias `name`, or else the project's default workflow.

    Raises `UsageError` if it does not exist. Raises `LoadError` if it or a project file has
    errors or, with `check_all_workflows`, if any other workflow has.
    """
    return ProjectLoader(root).load_workflow(name, check_all_workflows=check_all_workflows)


class ProjectLoader:
    """Loads any number of a project's workflows, and compiles its other files only once."""

    def __init__(self, root: Path) -> None:
        self._unit = compile_project(root)
        assert self._unit.project
        self._project, self._files = self._unit.project, self._unit.workflow_files

    def load_workflow(self, name: str | None, *, check_all_workflows: bool = False) -> Workflow:
        """Return and raise as `load_project_workflow` does."""
        project, files = self._project, self._files
        name = name or (project.settings.default_workflow if project.settings else "")
        workflow_id = resolve_workflow_id(name, files)
        other_errors: list[Diagnostic] = []
        if check_all_workflows:
            other_paths = [path for stem, path in files.items() if stem != workflow_id]
            jobs = [partial(_resolve_workflow_errors, path, project) for path in other_paths]
            other_errors.extend(chain.from_iterable(run_jobs(jobs)))
        unit = compile_project_workflow(files[workflow_id], project) if workflow_id else None
        workflows = _require_valid_workflows(self._unit, unit, other_errors=other_errors)
        if not workflows:
            message = f"this project has no workflow `{name}`; {format_suggestion(name, files)}"
            raise UsageError("run_workflow_unknown", message)
        return workflows[0]

    def load_all_workflows(self) -> list[Workflow]:
        """Return every workflow. Raises `LoadError` if any file of the project has errors."""
        units = [compile_project_workflow(path, self._project) for path in self._files.values()]
        return _require_valid_workflows(self._unit, *units)


def load_hub_workflows(environment: Mapping[str, str]) -> list[Workflow]:
    """Return the workflows that a hub serves when started with `environment`.

    Raises `LoadError` if a definition or one of its secrets is invalid.
    """
    source = get_hub_source(environment)
    return _require_valid_workflows(compile_file(source, environment)) if source else []


def select_workflow(
    workflows: Iterable[Workflow],
    workflow_id: str | None,
    file_name: str,
    *,
    id_parameter: str = "--id",
) -> Workflow:
    """Return the workflow with `workflow_id`, or the only workflow if `workflow_id` is None.

    Raises `UsageError` with the code `workflow_unknown` if no workflow has that id, and with
    `workflow_required` if `workflows` is empty or an id is needed. The messages use `file_name`
    and `id_parameter`.
    """
    by_id = {workflow.graph.id: workflow for workflow in workflows}
    if not by_id:
        raise UsageError("workflow_required", f"{file_name} contains no workflow")
    if workflow_id is None and len(by_id) > 1:
        message = f"{file_name} contains {format_list(by_id)}; select one with {id_parameter}"
        raise UsageError("workflow_required", message)
    if workflow_id is not None and workflow_id not in by_id:
        hint = format_suggestion(workflow_id, by_id)
        raise UsageError("workflow_unknown", f"{file_name} has no workflow `{workflow_id}`; {hint}")
    return by_id[workflow_id or next(iter(by_id))]


def _resolve_workflow_errors(path: Path, project: Project) -> list[Diagnostic]:
    return list(map(resolve_finding, collect_workflow_errors(path, project).findings))


def _require_valid_workflows(
    *optional_units: CompilationUnit | None, other_errors: Sequence[Diagnostic] = ()
) -> list[Workflow]:
    """Return the units' workflows. Raises `LoadError` if there is any error."""
    units = list(filter(None, optional_units))
    findings = [finding for unit in units for finding in unit.findings]
    if other_errors or has_errors(findings):
        raise LoadError(sort_diagnostics([*map(resolve_finding, findings), *other_errors]))
    return [workflow for unit in units for workflow in unit.workflows]
