"""Compares a workflow in the working tree with its version in `HEAD`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_compile.base.repository import find_repository_root
from kxm_compile.diff.comparison import compare_versions
from kxm_compile.diff.results import WorkflowComparison
from kxm_compile.diff.versions import load_version
from kxm_exec.base.redaction import find_secret_values, is_credential_like, redact_text
from kxm_exec.integrations.git_export import export_definitions, is_commit


def compare_with_head(path: Path, workflow_id: str) -> WorkflowComparison:
    """Return the changes to a workflow of the project or file at the absolute `path`.

    Raises `revision_unknown` without a commit, and `LoadError` if either version has errors.
    """
    repository = find_repository_root(path)
    if not (repository and is_commit(repository, "HEAD")):
        message = "there is no `HEAD` to compare with; commit the workflow to a Git repository"
        raise KxmError("revision_unknown", message)
    name = path.relative_to(repository).as_posix()
    with export_definitions(repository, "HEAD") as export:
        export.add_paths([name])
        old_path = export.directory / name
        old_version = load_version([old_path] if old_path.exists() else [], old_path)
    secrets = list(filter(is_credential_like, find_secret_values(os.environ)))
    redact = partial(redact_text, secrets=secrets)
    comparison = compare_versions(old_version, load_version([path], path), workflow_id, redact)
    return comparison.workflows[0]
