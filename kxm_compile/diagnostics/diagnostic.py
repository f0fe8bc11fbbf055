"""Diagnostics, which are findings resolved to lines and columns, and the validation report."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kxm_compile.diagnostics.source_range import SourceRange

if TYPE_CHECKING:
    from kxm_compile.diagnostics.findings import Severity


# With `slots`, a frozen dataclass is pickled by Python code, which slows a large batch.
@dataclass(frozen=True)
class Diagnostic:
    """A finding with its source range. It references no document, so it is cheap to pickle."""

    severity: Severity
    code: str
    message: str
    source_range: SourceRange
    help: str = ""
    related: tuple[SourceRange, ...] = ()
    step: str | None = None
    outcome: str | None = None
    trace: str | None = None
    data: Mapping[str, Any] | None = None
    fix: Literal["safe", "unsafe"] | None = None
    definition: str | None = None
    """The id of the definition that `trace` applies to, if its hub file has several."""
    logical_path: tuple[str, ...] = ()
    """The key path with ids instead of list indices, so that reordering does not change it."""

    @property
    def file(self) -> str:
        return self.source_range.file

    @property
    def line(self) -> int:
        return self.source_range.line

    @property
    def column(self) -> int:
        return self.source_range.column

    def __str__(self) -> str:
        return f"{self.source_range}: {self.severity}[{self.code}]: {self.message}"

    def format_explanation(self) -> str:
        """Return the message, related ranges, help and trace as one multi-line string."""
        lines = [self.message, *(f"{related}: {related.label}" for related in self.related)]
        if self.help:
            lines.append(f"help: {self.help}")
        if self.trace:
            lines.append(f"trace: {self.trace}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        optional_fields = {
            "help": self.help or None,
            "related": [related.to_json() for related in self.related] or None,
            "step": self.step,
            "outcome": self.outcome,
            "trace": self.trace,
            "definition": self.definition,
            "data": self.data and dict(self.data),
            "fix": self.fix,
        }
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            **self.source_range.to_json(),
            **{key: value for key, value in optional_fields.items() if value is not None},
        }


def sort_diagnostics(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Return `diagnostics` sorted by file and position, without duplicates.

    Duplicates occur when a file is checked both directly and as part of its project.
    """
    unique = {}
    for diagnostic in diagnostics:
        position = diagnostic.file, diagnostic.line, diagnostic.column
        unique[position, diagnostic.code, diagnostic.message] = diagnostic
    return tuple(unique[key] for key in sorted(unique))


class ValidatedWorkflow(NamedTuple):
    """The summary of a workflow that has no errors."""

    id: str
    file: str
    plane: str
    has_secret: bool = False
    has_signal_secret: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "file": self.file,
            "plane": self.plane,
            "secretConfigured": self.has_secret,
            "signalSecretConfigured": self.has_signal_secret,
        }


@dataclass(frozen=True)
class Report:
    """The result of validation: all diagnostics, and the workflows that have no errors."""

    diagnostics: tuple[Diagnostic, ...] = ()
    workflows: tuple[ValidatedWorkflow, ...] = ()
    unlocated_notes: tuple[Hashable, ...] = ()
    """The identities of the notes that are only counted, and so are not in `diagnostics`."""

    @classmethod
    def from_reports(cls, reports: Iterable[Report]) -> Report:
        """Return the union of `reports`, with sorted diagnostics."""
        diagnostics: list[Diagnostic] = []
        workflows: list[ValidatedWorkflow] = []
        unlocated_notes: list[Hashable] = []
        for report in reports:
            diagnostics += report.diagnostics
            workflows += report.workflows
            unlocated_notes += report.unlocated_notes
        return cls(sort_diagnostics(diagnostics), tuple(workflows), tuple(set(unlocated_notes)))

    @property
    def ok(self) -> bool:
        """Whether there are no errors. Warnings and notes are ignored."""
        return not self.count("error")

    def count(self, severity: Severity) -> int:
        """Return the number of findings with `severity`."""
        count = sum(diagnostic.severity == severity for diagnostic in self.diagnostics)
        return count + len(self.unlocated_notes) if severity == "note" else count
