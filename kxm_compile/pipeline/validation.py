"""Validates sources by compiling them, in parallel for a large batch."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kxm_compile.base.parallel import run_jobs
from kxm_compile.base.read_tracking import cache_with_reads, get_portable_name
from kxm_compile.base.source_files import StrPath
from kxm_compile.diagnostics.diagnostic import Report, ValidatedWorkflow
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.pipeline.compiler import (
    CompilationUnit,
    collect_workflow_errors,
    compile_file,
    compile_project_workflow,
)
from kxm_compile.pipeline.discovery import discover_sources
from kxm_compile.pipeline.project_compiler import compile_project
from kxm_compile.pipeline.sources import NoDefinitionsError, ProjectSource, Source, get_source_key

if TYPE_CHECKING:
    from kxm_compile.base.result_cache import ResultCache

T = TypeVar("T")
Paths = StrPath | Iterable[StrPath]
_CompileTask = Callable[[], CompilationUnit | None]


def validate(paths: Paths, *, check_secrets: bool = False) -> Report:
    """Return the report for the files, directories and projects at `paths`.

    With `check_secrets`, hub secrets are checked against the process environment. Raises
    `UsageError` if `paths` contain no definition.
    """
    environment = os.environ if check_secrets else None
    return validate_sources(find_sources(paths), environment)


def validate_sources(
    sources: Iterable[Source],
    environment: Mapping[str, str] | None = None,
    cache: ResultCache | None = None,
) -> Report:
    """Return the report for `sources`. Secrets are checked against `environment`, if set."""
    return Report.from_reports(process_sources(sources, build_report, environment, cache))


def find_sources(paths: Paths) -> list[Source]:
    """Return the sources at one path or at several."""
    return discover_sources([paths] if isinstance(paths, str | os.PathLike) else paths)


def process_sources(
    sources: Iterable[Source],
    process_unit: Callable[[CompilationUnit], T],
    environment: Mapping[str, str] | None = None,
    cache: ResultCache | None = None,
) -> list[T]:
    """Compile `sources`, and return the result of `process_unit` for each unit.

    `process_unit` may run in a worker process, so its result must be picklable. With `cache`, it
    runs only for the units whose files have changed. Raises `NoDefinitionsError` if there is no
    unit.
    """

    def run_task(task: _CompileTask) -> list[T]:
        unit = task()
        return [process_unit(unit)] if unit else []

    tasks = chain.from_iterable(_iter_tasks(source, environment) for source in sources)
    jobs = [(key, partial(run_task, task)) for key, task in tasks]
    job_results = cache.run_jobs(jobs) if cache else run_jobs([job for _, job in jobs])
    results = list(chain.from_iterable(job_results))
    if not results:
        message = "found no hub file, workflow or project in the specified paths"
        raise NoDefinitionsError("workflow_source_required", message)
    return results


def build_report(unit: CompilationUnit, *, locate_notes: bool = True) -> Report:
    """Return the report for one unit. Unless `locate_notes`, notes without a fix are only counted.

    Most files have notes, and resolving their lines and excerpts is a large part of linting them.
    """
    diagnostics, unlocated_notes = [], []
    for finding in unit.findings:
        if locate_notes or finding.severity != "note" or finding.fix:
            diagnostics.append(resolve_finding(finding))
        else:
            position = finding.location.document.name, finding.location.key_path
            unlocated_notes.append((position, finding.code, finding.message))
    workflows = tuple(map(_summarize_workflow, unit.workflows))
    return Report(tuple(diagnostics), workflows, tuple(unlocated_notes))


def _iter_tasks(
    source: Source, environment: Mapping[str, str] | None
) -> Iterator[tuple[Hashable, _CompileTask]]:
    """Yield the cache key and the task of each unit of `source`."""
    if not isinstance(source, ProjectSource):
        yield ("file", get_source_key(source)), partial(compile_file, source, environment)
        return
    # Each task gets the project through this call, and so depends on the project's files.
    get_project_unit = partial(cache_with_reads(compile_project), source.root)

    def compile_member(path: Path, is_selected: bool) -> CompilationUnit:
        project = get_project_unit().project
        assert project
        return (compile_project_workflow if is_selected else collect_workflow_errors)(path, project)

    for path in get_project_unit().workflow_files.values():
        is_selected = source.selected_paths is None or path in source.selected_paths
        key = "workflow", get_portable_name(path), is_selected
        yield key, partial(compile_member, path, is_selected)
    yield ("project", get_portable_name(source.root)), get_project_unit


def _summarize_workflow(workflow: Workflow) -> ValidatedWorkflow:
    webhook = workflow.webhook
    return ValidatedWorkflow(
        id=workflow.graph.id,
        file=workflow.document.name,
        plane=workflow.graph.plane,
        has_secret=bool(webhook and webhook.secret),
        has_signal_secret=bool(webhook and webhook.signal_secret),
    )
