"""The handler of `kxm forecast`."""

from __future__ import annotations

from typing import Any

from kxm_compile import load
from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.forecast import Rates, compute_forecast, load_rates
from kxm_compile.forecast.suggestions import Suggestion, suggest_limits
from kxm_compile.model.workflow import Workflow
from kxm_exec.cli.authoring.forecast_text import format_forecast, format_suggestion_sentence
from kxm_exec.cli.framework.options import get_workspace_option
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.framework.workflow_argument import resolve_workflow_argument


def print_forecast(
    path: str | None,
    workflow_id: str | None,
    rates_file: str | None,
    since_ms: int | None,
    until_ms: int | None,
    suggest: bool,
    seed: int,
    sample_count: int | None,
) -> None:
    """Print the forecast of one run. Raises `rates_missing` if no step has rates."""
    if rates_file is not None and (since_ms, until_ms) != (None, None):
        raise UsageError("usage_error", "--since and --until select stored runs; omit --rates")
    workflow = load(*resolve_workflow_argument(path, workflow_id))
    if rates_file is None:
        rates = _read_stored_rates(workflow, since_ms, until_ms)
    else:
        rates = load_rates(rates_file, workflow)
    forecast = compute_forecast(workflow, rates, seed=seed, sample_count=sample_count)
    fields, suggestions = forecast.to_json(), None
    if suggest:
        suggestions = suggest_limits(workflow, forecast, seed)
        fields["suggestions"] = [
            _serialize_suggestion(suggestion, format_suggestion_sentence(suggestion, forecast))
            for suggestion in suggestions
        ]
    print_result(format_forecast(forecast, suggestions), **fields)


def _read_stored_rates(workflow: Workflow, since_ms: int | None, until_ms: int | None) -> Rates:
    from kxm_exec.queries.rates import read_stored_rates
    from kxm_exec.queries.statistics_samples import build_period

    period = build_period(since_ms, until_ms)
    if rates := read_stored_rates(workflow, get_workspace_option(), period):
        return rates
    graph = workflow.graph
    scope = "" if (since_ms, until_ms) == (None, None) else " in this period"
    source = "Run this command in the hub's directory" if workflow.webhook else "Finish some runs"
    message = (
        f"there are no rates, because no stored run of `{graph.id}` has ended{scope};"
        f" simulated runs do not count. {source}, or pass estimates with --rates FILE:\n\n"
        "  schema: kxm.rates.v1\n  steps:\n"
        f"    {graph.nodes[0].id}: {{outcomes: {{passed: 0.9, {graph.nodes[0].outcomes[-1]}: 0.1}},"
        " cost: 1.2, durationMs: 600000}"
    )
    raise KxmError("rates_missing", message)


def _serialize_suggestion(suggestion: Suggestion, message: str) -> dict[str, Any]:
    change_keys = ("field", "from", "to", "step", "outcome")
    return {
        "message": message,
        "changes": [dict(zip(change_keys, change, strict=True)) for change in suggestion.changes],
        "completionProbability": suggestion.forecast.completion_probability,
        "completionGain": suggestion.completion_gain,
        "addedCost": suggestion.added_cost,
        "addedAgentCalls": suggestion.added_agent_calls,
        "exact": suggestion.forecast.is_exact,
    }
