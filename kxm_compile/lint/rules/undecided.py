"""The note that the run rules report when a search exceeds its work limit."""

from __future__ import annotations

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Finding, build_note


def build_undecided_note(
    question: str, location: Location, step: str | None = None, outcome: str | None = None
) -> Finding:
    """Return the `analysis_undecided` note for `question`."""
    return build_note(
        "analysis_undecided",
        f"the search limit was reached before determining {question}",
        location,
        help="check specific runs with `kxm simulate`",
        step=step,
        outcome=outcome,
    )
