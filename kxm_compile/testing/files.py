"""Discovers test files, and loads the workflow that each one tests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from kxm_compile import schema_validation
from kxm_compile.base import source_files
from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.paths import find_project_root, format_path, make_absolute
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.reader import read_document
from kxm_compile.pipeline.discovery import WORKFLOW_SCHEMA_ID, get_syntax, is_candidate_file
from kxm_compile.pipeline.file_walk import walk_files
from kxm_compile.pipeline.layout import build_not_found_error, locate_file
from kxm_compile.pipeline.loading import ProjectLoader, load_workflows, select_workflow
from kxm_compile.pipeline.sources import parse_path_argument
from kxm_compile.testing.errors import InvalidTestError, convert_usage_error

TEST_SCHEMA_ID = "kxm.workflow-test.v1"
_YAML_SUFFIXES = (".yaml", ".yml")
_WORKFLOW_SUFFIXES = (*_YAML_SUFFIXES, ".json")


def read_test_files(
    paths: Iterable[str | os.PathLike[str]],
) -> dict[Path, tuple[Document, list[Finding]]]:
    """Return each test file under `paths`, with its parse and schema errors."""
    test_files = {}
    for path, is_test_path in _iter_candidate_files(paths):
        if not source_files.exists(path):
            test_files[path] = locate_file(path).document, [build_not_found_error(path, "tests")]
            continue
        document, findings = read_document(path, format_path(path), get_syntax(path))
        if findings and (is_test_path or TEST_SCHEMA_ID in document.text):
            test_files[path] = document, findings
        elif is_test_path or document.get("schema") == TEST_SCHEMA_ID:
            test_files[path] = document, _check_test_schema(document)
    return test_files


def _check_test_schema(document: Document) -> list[Finding]:
    # The generic schema error would tell the user to edit a valid workflow.
    if document.get("schema") == WORKFLOW_SCHEMA_ID or document.get(0, "stages"):
        message = "this file defines a workflow, but `kxm test` expects a test file"
        hint = f"pass a file with `schema: {TEST_SCHEMA_ID}`, or a directory to search"
        location = document.locate_value("schema")
        return [build_error("schema_identity_mismatch", message, location, hint)]
    return schema_validation.check_schema(document, "workflow-test")


def _iter_candidate_files(paths: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[Path, bool]]:
    """Yield each candidate file, and whether its path alone identifies it as a test file."""
    for argument in paths:
        path = make_absolute(parse_path_argument(argument))
        if source_files.is_directory(path):
            predicate = partial(is_candidate_file, markers=[TEST_SCHEMA_ID])
            for file in sorted(map(Path, walk_files(path, _YAML_SUFFIXES, predicate))):
                yield file, (".kxm", "tests") in zip(file.parts, file.parts[1:], strict=False)
        else:
            yield path, True


class WorkflowLoader:
    """Loads the workflows under test, and caches them across test files."""

    def __init__(self) -> None:
        self._load_file = cache(load_workflows)
        get_loader = cache(ProjectLoader)
        self._load_from_project = cache(lambda root, name: get_loader(root).load_workflow(name))

    def load_workflow(self, path: Path, document: Document) -> Workflow:
        """Return the workflow that the test file at `path` refers to.

        Raises `InvalidTestError` if it does not exist, and `LoadError` if it is invalid.
        """
        workflows = self._load_candidates(path.parent, document)
        name, workflow_id = document.data["workflow"], document.data.get("id")
        try:
            return select_workflow(workflows, workflow_id, f"`{name}`", id_parameter="`id`")
        except UsageError as error:
            location = document.locate_value(
                "id" if error.code == "workflow_unknown" else "workflow"
            )
            raise convert_usage_error("test_workflow_unknown", error, location) from None

    def _load_candidates(self, directory: Path, document: Document) -> Sequence[Workflow]:
        name = document.data["workflow"]
        location = document.locate_value("workflow")
        is_path = "/" in name or name.lower().endswith(_WORKFLOW_SUFFIXES)
        if not is_path and (root := find_project_root(directory)):
            try:
                return [self._load_from_project(root, name)]
            except UsageError as error:
                raise convert_usage_error("test_workflow_unknown", error, location) from None
        file = make_absolute(directory / name)
        if source_files.is_file(file):
            return self._load_file(file)
        siblings = map(file.parent.joinpath, source_files.list_names(file.parent))
        candidates = [
            (Path(name).parent / sibling.name).as_posix()
            for sibling in siblings
            if sibling.suffix in _WORKFLOW_SUFFIXES and format_path(sibling) != document.name
        ]
        message = f"there is no file `{name}`"
        if not is_path:
            message += ", and the test file is not in a project"
        hint = format_suggestion(name, candidates) or "use a path relative to the test file"
        raise InvalidTestError("test_workflow_unknown", message, location, hint)
