"""Findings about invalid and unused ignores, for both comments and `.kxm/lint.yaml`."""

from __future__ import annotations

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.lint.selection import get_unknown_code_hint

IGNORE_RULE_CODES = ("ignore_invalid", "ignore_unused")
_PAYLOAD_CODE_PREFIX = "payload_"


def check_ignored_code(code: str, location: Location) -> Finding | None:
    """Return a warning if `code` is unknown or cannot be ignored, or else None."""
    from kxm_compile.catalog import load_rules

    if hint := get_unknown_code_hint(code):
        return build_warning("ignore_invalid", f"unknown rule code `{code}`", location, hint)
    if load_rules()[code].severity == "error":
        message = f"`{code}` is a load error, so it cannot be ignored"
        return build_warning(
            "ignore_invalid", message, location, "remove the ignore and fix the error"
        )
    if code in IGNORE_RULE_CODES:
        message = f"`{code}` reports on ignores, so only `--ignore` disables it"
        return build_warning("ignore_invalid", message, location, "remove the ignore")
    return None


def has_rule_run(code: str, with_payload: bool) -> bool:
    """Return whether the rule `code` was run. Payload rules run only with a sample payload."""
    return with_payload or not code.startswith(_PAYLOAD_CODE_PREFIX)


def build_unused_ignore_warning(code: str, location: Location) -> Finding:
    """Return the warning for an ignore of `code` that matched no finding."""
    message = f"this ignore of `{code}` matches no finding"
    return build_warning(
        "ignore_unused", message, location, "remove it, or it may suppress a future finding"
    )
