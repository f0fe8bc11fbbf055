"""The results of `run_tests`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kxm_compile.diagnostics.diagnostic import Diagnostic

VerdictStatus = Literal["passed", "failed", "undecided"]


class WorkflowTestVerdict(NamedTuple):
    """The result of one case or assertion."""

    kind: Literal["case", "assertion"]
    name: str
    file: str
    line: int
    workflow: str
    status: VerdictStatus
    message: str = ""
    """The reason that the test did not pass."""
    trace: str | None = None
    """The trace of a case, or the counterexample to an assertion."""

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "file": self.file,
            "line": self.line,
            "workflow": self.workflow,
            "status": self.status,
            "message": self.message,
            "trace": self.trace,
            "ok": self.ok,
        }


class UncoveredTransition(NamedTuple):
    step: str
    outcome: str
    trace: str | None
    """A run that takes the transition; None if the search reached its limit."""

    def to_json(self) -> dict[str, Any]:
        return {"step": self.step, "outcome": self.outcome, "trace": self.trace}


class TransitionCoverage(NamedTuple):
    """The coverage of one workflow's declared transitions by all its test files."""

    workflow: str
    file: str
    taken_count: int
    uncovered: tuple[UncoveredTransition, ...]
    """The transitions that a run can take but no case takes."""
    impossible: tuple[tuple[str, str], ...]
    """The step and outcome of each transition that no run can take."""

    def to_json(self) -> dict[str, Any]:
        return {
            "workflow": self.workflow,
            "file": self.file,
            "taken": self.taken_count,
            "uncovered": [transition.to_json() for transition in self.uncovered],
            "impossible": [{"step": step, "outcome": outcome} for step, outcome in self.impossible],
        }


@dataclass(frozen=True, slots=True)
class WorkflowTestReport:
    verdicts: tuple[WorkflowTestVerdict, ...]
    coverage: tuple[TransitionCoverage, ...]
    diagnostics: tuple[Diagnostic, ...]
    """The errors in test files, and the load errors of their workflows."""

    @property
    def passed(self) -> int:
        return sum(verdict.ok for verdict in self.verdicts)

    @property
    def failed(self) -> int:
        """Undecided assertions count as failed."""
        return len(self.verdicts) - self.passed

    @property
    def ok(self) -> bool:
        return not (self.failed or self.diagnostics)

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "failed": self.failed,
            "tests": [verdict.to_json() for verdict in self.verdicts],
            "coverage": [coverage.to_json() for coverage in self.coverage],
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
        }
