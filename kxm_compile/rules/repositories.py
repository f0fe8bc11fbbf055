"""Checks that `project.yaml` has one control repository and that each `repo.yaml` matches it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath

from kxm_compile.base.formatting import format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.project import PROJECT_FILE, Project
from kxm_compile.rules.common import find_duplicates

_EXECUTORS = ("local", "ssh", "exe-dev")


def check_repositories(project: Project) -> Iterator[Finding]:
    """Yield errors for the `repositories` and `defaultExecutor` of `project`."""
    document = project.documents.get(PROJECT_FILE)
    if not document:
        return
    errors = [*_check_unique_ids(document), *_check_control_repository(document)]
    yield from errors or _check_repository_files(project, document)
    if (executor := document.get("defaultExecutor")) and executor not in _EXECUTORS:
        yield build_error(
            "executor_unknown",
            f"unknown executor `{executor}`",
            document.locate_value("defaultExecutor"),
            help=format_suggestion(executor, _EXECUTORS),
        )


def _check_unique_ids(document: Document) -> Iterator[Finding]:
    entries = document.data["repositories"]
    for first_index, duplicate_index in find_duplicates(
        (entry["id"], index) for index, entry in enumerate(entries)
    ):
        yield build_error(
            "repository_id_collision",
            f"duplicate repository id `{entries[duplicate_index]['id']}`",
            document.locate_value("repositories", duplicate_index, "id"),
            help="use a unique `id` for each repository",
            related=(
                document.locate_value("repositories", first_index, "id", label="first used here"),
            ),
        )


def _check_control_repository(document: Document) -> Iterator[Finding]:
    entries = document.data["repositories"]
    control_indexes = [index for index, entry in enumerate(entries) if entry["role"] == "control"]
    if not control_indexes:
        yield build_error(
            "control_repository_count",
            "the project has no control repository",
            document.locate_key("repositories"),
            help="set `role: control` on the repository that contains this file",
        )
    elif len(control_indexes) > 1:
        yield build_error(
            "control_repository_count",
            f"the project has {len(control_indexes)} control repositories, "
            "but requires exactly one",
            document.locate_value("repositories", control_indexes[1], "role"),
            help="use `control` for the repository that contains this file and `member` for the "
            "others",
            related=(
                document.locate_value(
                    "repositories", control_indexes[0], "role", label="first control repository"
                ),
            ),
        )
    elif (path_hint := entries[control_indexes[0]].get("pathHint", ".")) != ".":
        yield build_error(
            "control_repository_path_invalid",
            f"the control repository is the project root, so its path cannot be `{path_hint}`",
            document.locate_value("repositories", control_indexes[0], "pathHint"),
            help="write `pathHint: .`, or omit it",
        )


def _check_repository_files(project: Project, document: Document) -> Iterator[Finding]:
    assert project.settings
    project_id = project.settings.id
    for index, repository in enumerate(project.settings.repositories.values()):
        path = repository.path and str(PurePosixPath(repository.path, ".kxm/repo/repo.yaml"))
        if not (path and (repository_document := project.documents.get(path))):
            continue
        if repository_document.data["projectId"] != project_id:
            yield build_error(
                "repository_project_mismatch",
                f"repository `{repository.id}` has the `projectId` of another project",
                repository_document.locate_value("projectId"),
                help=f"write `{project_id}`",
                related=(document.locate_value("id", label="this project's id"),),
            )
        if (declared_id := repository_document.data["repositoryId"]) != repository.id:
            yield build_error(
                "repository_binding_identity_mismatch",
                f"this repository declares the id `{declared_id}`, "
                f"but the project expects `{repository.id}` here",
                repository_document.locate_value("repositoryId"),
                help=f"write `{repository.id}`, or correct the entry in `{PROJECT_FILE}`",
                related=(
                    document.locate_value("repositories", index, "id", label="the project's entry"),
                ),
            )
