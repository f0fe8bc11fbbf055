"""Workflow tests for `kxm test`: simulated cases and assertions. No agent or gate is run."""

from kxm_compile.testing.results import (
    TransitionCoverage,
    UncoveredTransition,
    WorkflowTestReport,
    WorkflowTestVerdict,
)
from kxm_compile.testing.runner import run_tests

__all__ = [
    "TransitionCoverage",
    "UncoveredTransition",
    "WorkflowTestReport",
    "WorkflowTestVerdict",
    "run_tests",
]
