"""Compiles a project's configuration files: all of its files except the workflows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from kxm_compile import rules
from kxm_compile.base import source_files
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error, has_errors
from kxm_compile.lowering.project import lower_project
from kxm_compile.model.aliases import AliasResolver, AliasUse
from kxm_compile.model.project import PROJECT_FILE, Project
from kxm_compile.parsing.reader import read_document
from kxm_compile.pipeline.compiler import CompilationUnit
from kxm_compile.pipeline.layout import ProjectLayout
from kxm_compile.rules.aliases import build_deprecated_alias_warning
from kxm_compile.schema_validation import read_validated_document

REPOSITORY_FILE = ".kxm/repo/repo.yaml"


def compile_project(root: Path) -> CompilationUnit:
    """Return the unit for the project at `root`. Its `project` is set even if there are errors."""
    layout = ProjectLayout(root)
    findings: list[Finding] = []
    all_documents: list[Document] = []

    def read_if_valid(name: str) -> Document | None:
        schema_name = layout.files.get(name)
        if not schema_name:
            return None
        document, errors = read_validated_document(root / name, schema_name)
        all_documents.append(document)
        findings.extend(errors)
        return None if has_errors(errors) else document

    settings = read_if_valid(PROJECT_FILE)
    if settings:
        findings += _add_repositories(layout, settings)
    valid_documents = {
        name: settings if name == PROJECT_FILE else read_if_valid(name) for name in layout.files
    }
    project = lower_project(root, valid_documents)
    findings += [
        *layout.findings,
        *rules.check_project(project),
        *_check_default_workflow(project, layout),
    ]
    return CompilationUnit(
        all_documents, findings, project=project, workflow_files=layout.workflows
    )


def resolve_workflow_id(name: str, files: Mapping[str, Path]) -> str | None:
    """Return the id of the workflow whose id or alias is `name`, or None.

    `files` maps ids to paths. The files are read only if `name` is not an id.
    """
    if name not in files:
        aliases = {workflow_id: read_aliases(path) for workflow_id, path in files.items()}
        name = AliasResolver("workflow", aliases).resolve_id(name)
    return name if name in files else None


def read_aliases(path: Path) -> list[str]:
    """Return the `aliases` of the workflow file at `path`, without validating the file."""
    document, _ = read_document(path, path.name, "yaml")
    aliases = document.get("aliases")
    return list(map(str, aliases)) if isinstance(aliases, list) else []


def _add_repositories(layout: ProjectLayout, settings: Document) -> Iterator[Finding]:
    """Add each repository's definition file to `layout`, and yield an error if it is missing."""
    for index, repository in enumerate(settings.data["repositories"]):
        directory = "." if repository["role"] == "control" else repository.get("pathHint")
        if directory is None:
            continue
        name = Path(directory, REPOSITORY_FILE).as_posix()
        is_expected = repository.get("required", True) or source_files.exists(
            layout.root / directory
        )
        if name not in layout.files and not layout.add_file(name, "repository") and is_expected:
            yield build_error(
                "repository_definition_missing",
                f"repository `{repository['id']}` has no `{name}`",
                settings.locate_value("repositories", index, "id"),
                "create it with `schema: kxm.repository.v1`,"
                f" `projectId: {settings.data['id']}` and `repositoryId: {repository['id']}`",
            )


def _check_default_workflow(project: Project, layout: ProjectLayout) -> Iterator[Finding]:
    document = project.documents.get(PROJECT_FILE)
    if not (project.settings and document):
        return
    name, files = project.settings.default_workflow, layout.workflows
    if name in layout.rejected_workflow_ids:
        return
    is_explicit = "defaultWorkflow" in document.data
    if workflow_id := resolve_workflow_id(name, files):
        if workflow_id != name and is_explicit:
            alias_use = AliasUse("workflow", name, workflow_id, ("defaultWorkflow",))
            yield build_deprecated_alias_warning(document, alias_use)
        return
    hint = format_suggestion(name, files) if is_explicit else "set `defaultWorkflow`"
    yield build_error(
        "default_workflow_unknown",
        f"the default workflow is `{name}`, but there is no `.kxm/workflows/{name}.yaml`",
        document.locate_value("defaultWorkflow"),
        hint if files else "add a workflow with that id",
    )
