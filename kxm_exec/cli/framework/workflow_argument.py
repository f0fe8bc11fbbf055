"""Resolves the WORKFLOW argument of the commands that take one workflow."""

from __future__ import annotations

import re
from pathlib import Path

from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import find_project_root, is_project_root


def resolve_workflow_argument(
    argument: str | None, workflow_id: str | None
) -> tuple[str, str | None]:
    """Return the path and workflow id to load. In a project, `argument` may be an id or None.

    Raises `workflow_required` if `argument` is None outside a project.
    """
    project_root = find_project_root(Path())
    if argument is None:
        if project_root is None:
            message = "specify a WORKFLOW file, or run this command in a KXM project"
            raise UsageError("workflow_required", message)
        return str(project_root), workflow_id
    if project_root and workflow_id is None and re.fullmatch(r"[\w-]{1,64}", argument, re.ASCII):
        path = Path(argument)
        # A workflow id may equal the name of a directory, such as `build`.
        if not path.exists() or (path.is_dir() and not is_project_root(path)):
            return str(project_root), argument
    return argument, workflow_id
