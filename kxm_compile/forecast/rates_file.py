"""Reads a `kxm.rates.v1` file."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kxm_compile.base.formatting import format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.forecast.rates import (
    Branch,
    Rates,
    StepRates,
    Usage,
    build_step_resolver,
    get_default_call_count,
)
from kxm_compile.machine import Result, State, list_possible_results
from kxm_compile.machine.trace import format_result
from kxm_compile.model.graph import PASSED, Graph, Node
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.schema_validation import read_validated_document

_SUM_TOLERANCE = 1e-6


def load_rates(
    path: str | os.PathLike[str], workflow: Workflow, *, ignore_unknown: bool = False
) -> Rates:
    """Return the rates of `workflow` in the file at `path`. Raises `LoadError` if it is invalid.

    With `ignore_unknown`, a step that `workflow` lacks is skipped, and an outcome that a step
    lacks is kept, so that one file serves two versions of a workflow.
    """
    document, errors = read_validated_document(Path(path), "rates")
    errors = errors or list(_check_rates(document, workflow, ignore_unknown))
    if errors:
        raise LoadError([resolve_finding(error) for error in errors])
    graph, resolver = workflow.graph, build_step_resolver(workflow)
    steps = {}
    for name, raw in document.data["steps"].items():
        if node := graph.nodes_by_id.get(resolver.resolve_id(name)):
            steps[node.id] = _lower_step_rates(graph, node, raw)
    return Rates(steps)


def _check_rates(document: Document, workflow: Workflow, ignore_unknown: bool) -> Iterator[Finding]:
    graph, resolver = workflow.graph, build_step_resolver(workflow)
    names_by_id: dict[str, str] = {}
    for name, raw in document.data["steps"].items():
        outcomes = raw.get("outcomes", {PASSED: 1})
        total = math.fsum(outcomes.values())
        if abs(total - 1) > _SUM_TOLERANCE:
            message = f"the outcomes of `{name}` add up to {total:.7g}; expected 1"
            location = document.locate_key("steps", name, "outcomes")
            yield build_error("rates_sum_invalid", message, location)
        if ignore_unknown:
            continue
        location = document.locate_key("steps", name)
        node = graph.nodes_by_id.get(resolver.resolve_id(name))
        if node is None:
            hint = format_suggestion(name, graph.nodes_by_id)
            message = f"`{graph.id}` has no step `{name}`"
            yield build_error("rates_step_unknown", message, location, hint)
            continue
        if names_by_id.setdefault(node.id, name) != name:
            message = f"`{name}` and `{names_by_id[node.id]}` both name the step `{node.id}`"
            yield build_error("rates_step_duplicate", message, location, "remove one of them")
        results = _index_results(graph, node)
        for outcome in outcomes:
            if outcome not in results:
                location = document.locate_key("steps", name, "outcomes", outcome)
                hint = format_suggestion(outcome, results)
                message = f"`{node.id}` has no outcome `{outcome}`"
                yield build_error("rates_outcome_unknown", message, location, hint)


def _index_results(graph: Graph, node: Node) -> dict[str, Result]:
    """Return the results of `node` by their names in a trace, with and without quotes."""
    results = list_possible_results(graph, State.create_initial(graph)._replace(step=node.id))
    results_by_name = {format_result(result): result for result in results}
    return results_by_name | {outcome: Result.from_outcome(outcome) for outcome in node.outcomes}


def _lower_step_rates(graph: Graph, node: Node, raw: Mapping[str, Any]) -> StepRates:
    call_count = raw.get("agentCalls", get_default_call_count(node))
    usage = Usage(raw.get("cost", 0), raw.get("durationMs", 0), call_count)
    outcomes, results = raw.get("outcomes", {PASSED: 1}), _index_results(graph, node)
    total = math.fsum(outcomes.values())
    branches = [
        Branch(results.get(name, Result.from_outcome(name)), probability / total, usage)
        for name, probability in outcomes.items()
        if probability
    ]
    return StepRates(branches)
