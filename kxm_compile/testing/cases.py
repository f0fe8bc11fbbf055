"""Test cases: simulates a trace and compares the run with the expected status and path."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_count, format_suggestion
from kxm_compile.diagnostics.document import Location
from kxm_compile.machine.limits import format_termination_cause
from kxm_compile.machine.simulation import Simulation, simulate
from kxm_compile.model.graph import Graph
from kxm_compile.testing.errors import InvalidTestError, convert_usage_error, get_node


def simulate_case(graph: Graph, case: Mapping[str, Any], location: Location) -> Simulation:
    """Return the run of `case`. Raises `InvalidTestError` for an unknown step or outcome."""
    for index, step in enumerate(case.get("path", ())):
        get_node(graph, step, location.document.locate_value(*location.key_path, "path", index))
    trace_location = location.document.locate_value(*location.key_path, "trace")
    try:
        run = simulate(graph, case.get("trace", ""))
    except UsageError as error:
        raise convert_usage_error("test_trace_invalid", error, trace_location) from None
    step, result = run.walk[-1]
    outcomes = graph.nodes_by_id[step].outcomes
    # A misspelled outcome fails the run, which would satisfy a case that expects a failure.
    if result.outcome not in outcomes and case.get("reason") != run.reason:
        message = f"`{step}` has no outcome `{result.outcome}`"
        hint = format_suggestion(result.outcome, outcomes)
        raise InvalidTestError("test_trace_invalid", message, trace_location, hint)
    return run


def list_differences(graph: Graph, case: Mapping[str, Any], run: Simulation) -> Iterator[str]:
    """Yield a message for each expectation of `case` that `run` does not meet."""
    status = case.get("status", "failed" if case.get("reason") else "completed")
    reason = case.get("reason", run.reason)
    if (status, reason) != (run.status, run.reason):
        step, result = run.walk[-1]
        expected = _format_status(status, case.get("reason"))
        actual = f"{_format_status(run.status, run.reason)} after `{step}`"
        if cause := format_termination_cause(graph, result.outcome, run.state):
            actual += f": {cause}"
        yield f"expected {expected}, but the run ended {actual}"
    if case.get("path", run.path) != run.path:
        yield _format_path_difference(case["path"], run.path)
    if run.unused:
        yield f"the run did not consume {' '.join(run.unused)}"


def _format_status(status: str, reason: str | None) -> str:
    return status if reason is None else f"{status} ({reason or 'at a terminal'})"


def _format_path_difference(expected: Sequence[str], actual: Sequence[str]) -> str:
    pairs = enumerate(zip_longest(expected, actual))
    index, steps = next((index, steps) for index, steps in pairs if steps[0] != steps[1])
    expected_step, actual_step = ("the end" if step is None else f"`{step}`" for step in steps)
    return (
        f"after {format_count(index, 'attempt')} expected {expected_step}, "
        f"but found {actual_step}; the path was [{', '.join(actual)}]"
    )
