"""Filters findings by the codes in `--select` and `--ignore`."""

from __future__ import annotations

from collections.abc import Iterable

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import find_closest_match
from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.diagnostics.findings import Finding


class CodeFilter:
    """A selection of rule codes. The constructor raises `UsageError` for an unknown code."""

    def __init__(self, select: Iterable[str], ignore: Iterable[str]) -> None:
        self._selected, self._ignored = _validate_codes(select), _validate_codes(ignore)

    def is_selected(self, finding: Finding | Diagnostic) -> bool:
        """Return whether `finding` is reported. Load errors always are."""
        # An incomplete check may have missed any of the selected codes.
        is_included = not self._selected or finding.code in (*self._selected, "check_incomplete")
        return finding.severity == "error" or (is_included and finding.code not in self._ignored)


def _validate_codes(codes: Iterable[str]) -> frozenset[str]:
    unique_codes = frozenset([codes] if isinstance(codes, str) else codes)
    for code in sorted(unique_codes):
        if hint := get_unknown_code_hint(code):
            raise UsageError("code_unknown", f"unknown rule code `{code}`; {hint}")
    return unique_codes


def get_unknown_code_hint(code: str) -> str | None:
    """Return a hint if `code` is not a rule code, or else None."""
    from kxm_compile.catalog import load_rules

    if code in load_rules():
        return None
    suggestion = find_closest_match(code, load_rules())
    return f"did you mean `{suggestion}`?" if suggestion else "`kxm explain` lists the codes"
