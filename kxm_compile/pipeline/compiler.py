"""Compiles one file: parses it, validates its schema, lowers it and runs the load rules."""

from __future__ import annotations

import errno
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kxm_compile import rules
from kxm_compile.base import source_files
from kxm_compile.base.constants import INLINE_VARIABLE
from kxm_compile.base.paths import format_path
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, has_errors
from kxm_compile.lowering.runtime import lower_runtime
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.reader import parse_document, read_document
from kxm_compile.pipeline.discovery import is_definition, is_repository_file
from kxm_compile.pipeline.layout import build_not_found_error
from kxm_compile.pipeline.sources import FileSource, InlineSource
from kxm_compile.schema_validation import check_schema
from kxm_compile.schema_validation.error_limit import MAX_FINDINGS, MAX_WARNINGS, limit_findings
from kxm_compile.schema_validation.error_recovery import check_partial_document

# Maps the `schema` field of each non-workflow file type to its schema's name.
_SCHEMA_NAMES = {
    "kxm.project.v1": "project",
    "kxm.repository.v1": "repository",
    "kxm.gate-registry.v1": "gates",
    "kxm.agent.v1": "agent",
    "kxm.role.v2": "role",
    "kxm.model.v2": "model",
    "kxm.routes.v2": "routes",
    "kxm.harnesses.v1": "harnesses",
    "kxm.runtime.v1": "runtime",
    "kxm.lint.v1": "lint",
    "kxm.rates.v1": "rates",
    "kxm.workflow-test.v1": "workflow-test",
}


class CompilationUnit(NamedTuple):
    """The result of compiling a workflow file, a hub file or a project's configuration files."""

    documents: Sequence[Document]
    findings: Sequence[Finding]
    workflows: Sequence[Workflow] = ()
    """The workflows that have no errors."""
    project: Project | None = None
    """Set only for a project's configuration files."""
    workflow_files: Mapping[str, Path] = {}
    """The workflow files of `project`, by id."""


def compile_file(
    source: FileSource | InlineSource, environment: Mapping[str, str] | None = None
) -> CompilationUnit | None:
    """Return the unit for a standalone file, or None if a discovered file is not a definition.

    If `environment` is set, a hub file's secrets are checked against it.
    """
    if isinstance(source, InlineSource):
        content = source.text.encode("utf-8", "surrogateescape")
        return compile_hub(*parse_document(content, INLINE_VARIABLE, "json"), environment)
    path = source.path
    document, findings = read_document(path, format_path(path), source.syntax)
    if findings and _is_missing(path):
        return CompilationUnit((), [build_not_found_error(path)])
    if not (source.is_explicit or is_definition(document, path)):
        return None
    if source.syntax == "json":
        return compile_hub(document, findings, environment)
    schema_name = _SCHEMA_NAMES.get(str(document.get("schema")))
    if is_repository_file(path):
        schema_name = "repository"
    if schema_name:
        return CompilationUnit([document], findings or check_schema(document, schema_name))
    return compile_workflow(path.stem, document, findings, None)


def _is_missing(path: Path) -> bool:
    try:
        source_files.get_provider().get_file_type(path)
    except OSError as error:
        # For any other cause, the read error is the better message.
        return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    return False


def compile_project_workflow(path: Path, project: Project) -> CompilationUnit:
    """Return the unit for the workflow file at `path`, checked against `project`."""
    return compile_workflow(path.stem, *read_document(path, format_path(path), "yaml"), project)


def collect_workflow_errors(path: Path, project: Project) -> CompilationUnit:
    """Return a unit with only the errors of the workflow at `path`.

    This is for a workflow that was not requested, whose errors still block its whole project.
    """
    findings = compile_project_workflow(path, project).findings
    return CompilationUnit((), [finding for finding in findings if finding.severity == "error"])


def compile_workflow(
    workflow_id: str, document: Document, findings: list[Finding], project: Project | None
) -> CompilationUnit:
    """Return the unit for a Runtime workflow. `findings` are the document's parse errors."""
    if document.data is None:
        return CompilationUnit([document], findings)
    if schema_errors := check_schema(document, "workflow"):
        check_rules = partial(_check_runtime_rules, workflow_id, project)
        findings += check_partial_document(document, (), schema_errors, check_rules)
        return CompilationUnit([document], findings + schema_errors)
    workflow = lower_runtime(workflow_id, document, project=project)
    findings += rules.check_workflow(workflow)
    return CompilationUnit([document], findings, [] if has_errors(findings) else [workflow])


def compile_hub(
    document: Document, findings: list[Finding], environment: Mapping[str, str] | None
) -> CompilationUnit:
    """Return the unit for a hub file. `findings` are the document's parse errors.

    If `environment` is set, the secrets are checked against it.
    """
    # Imported here, because most runs check only YAML.
    from kxm_compile.lowering.hub import lower_hub
    from kxm_compile.rules.webhooks import check_ids, check_secrets
    from kxm_compile.schema_validation.hub import check_hub_schema

    if document.data is None:
        return CompilationUnit([document], findings)
    document, schema_findings = check_hub_schema(document)
    schema_errors = [finding for finding in schema_findings if finding.severity == "error"]
    invalid_paths = {error.location.key_path for error in schema_errors}
    if () in invalid_paths:
        return CompilationUnit([document], schema_findings)
    errors_by_index: dict[object, list[Finding]] = defaultdict(list)
    for error in schema_errors:
        errors_by_index[error.location.key_path[0]].append(error)
    workflows = []

    def check_rules(index: int, partial_document: Document) -> list[Finding]:
        return rules.check_workflow(lower_hub(partial_document, index))

    def iter_findings() -> Iterator[Finding]:
        yield from schema_findings
        finding_count = 0
        for index in range(len(document.data)):
            if errors := errors_by_index.get(index):
                check_definition = partial(check_rules, index)
                yield from check_partial_document(document, (index,), errors, check_definition)
            else:
                workflows.append(lower_hub(document, index))
                # The path rules are slow to explain a warning that would be omitted.
                check_paths = finding_count <= MAX_FINDINGS + MAX_WARNINGS
                rule_findings = rules.check_workflow(workflows[-1], check_paths=check_paths)
                finding_count += len(rule_findings)
                yield from rule_findings
        yield from check_ids(document, invalid_paths)
        if environment is not None:
            yield from check_secrets(document, environment, invalid_paths)

    findings = limit_findings(iter_findings(), document.locate_value())
    return CompilationUnit([document], findings, _filter_valid_workflows(workflows, findings))


def _filter_valid_workflows(workflows: list[Workflow], findings: list[Finding]) -> list[Workflow]:
    errors = (finding for finding in findings if finding.severity == "error")
    invalid_roots = {error.location.key_path[:1] for error in errors}
    if () in invalid_roots:
        return []
    return [workflow for workflow in workflows if workflow.graph.key_path not in invalid_roots]


def _check_runtime_rules(
    workflow_id: str, project: Project | None, document: Document
) -> list[Finding]:
    return rules.check_workflow(lower_runtime(workflow_id, document, project=project))
