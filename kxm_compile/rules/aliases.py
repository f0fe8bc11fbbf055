"""Reports ids that resolve only through a deprecated alias."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_warning
from kxm_compile.model.aliases import AliasUse
from kxm_compile.model.workflow import Workflow


def check_alias_uses(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each use of an alias in `workflow`."""
    for alias_use in workflow.alias_uses:
        yield build_deprecated_alias_warning(workflow.document, alias_use)


def build_deprecated_alias_warning(document: Document, alias_use: AliasUse) -> Finding:
    """Return the warning for `alias_use`, with a fix unless that would duplicate a list item."""
    location = document.locate_value(*alias_use.key_path)
    siblings = document.get(*alias_use.key_path[:-1])
    # List items must be unique, so the fix must not add a second copy of the resolved id.
    is_duplicate = isinstance(siblings, list) and alias_use.resolved_id in siblings
    is_in_step = alias_use.key_path[0] == "steps"
    return build_warning(
        "deprecated_alias",
        f"`{alias_use.alias}` is a deprecated alias of the {alias_use.kind} "
        f"`{alias_use.resolved_id}`",
        location,
        help="remove it: the list also contains the id"
        if is_duplicate
        else f"write `{alias_use.resolved_id}`",
        step=document.get(*alias_use.key_path[:2], "id") if is_in_step else None,
        outcome=str(alias_use.key_path[3])
        if is_in_step and alias_use.key_path[2] == "on"
        else None,
        fix=None if is_duplicate else Fix((Edit(location, alias_use.resolved_id),), safe=True),
    )
