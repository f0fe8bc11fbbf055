"""Formats a forecast and its suggestions as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_compile.forecast.estimates import ASSUMPTION, Estimate, Forecast
from kxm_compile.forecast.suggestions import LimitChange, Suggestion
from kxm_exec.base.units import format_duration, format_money, format_probability
from kxm_exec.cli.framework.tables import format_table

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def format_forecast(forecast: Forecast, suggestions: Sequence[Suggestion] | None) -> str:
    """Return the report of `forecast`. `suggestions` is None unless they were requested."""
    probability = format_probability(forecast.completion_probability)
    title = f"{forecast.workflow_id}: {probability} of runs complete"
    if interval := forecast.completion_interval:
        title += f" (95% interval: {' to '.join(map(format_probability, interval))})"
    ending_rows = [
        (format_probability(probability).rjust(6), status, reason)
        for status, reason, probability in forecast.endings
    ]
    format_cost = partial(format_money, currency=forecast.currency)
    estimate_rows = [
        ("PER RUN", "EXPECTED", "90TH PERCENTILE", "95% INTERVAL OF THE MEAN" if interval else ""),
        ("cost", *_format_estimate(forecast.cost, format_cost)),
        ("time", *_format_estimate(forecast.duration_ms, format_duration)),
        ("agent calls", *_format_estimate(forecast.agent_calls, "{:.1f}".format)),
    ]
    blocks = [[title], format_table(ending_rows, "  "), format_table(estimate_rows, "  ")]
    if suggestions is not None:
        blocks.append(list(_format_suggestions(suggestions, forecast)))
    blocks.append(list(_format_notes(forecast)))
    return "\n\n".join("\n".join(map(escape_line, block)) for block in blocks)


def format_suggestion_sentence(suggestion: Suggestion, baseline: Forecast) -> str:
    """Return what `suggestion` gains over `baseline`, and its price."""
    number = suggestion.retry_number
    if number is None:
        change = suggestion.changes[0]
        subject = f"raising {_format_limit(change)} to {change.new_value}"
    elif number > len(_ORDINALS):
        subject = f"retry {number} of `{suggestion.step}`"
    else:
        article = "an" if _ORDINALS[number - 1] == "eighth" else "a"
        subject = f"{article} {_ORDINALS[number - 1]} retry of `{suggestion.step}`"
    before = format_probability(baseline.completion_probability)
    after = format_probability(suggestion.forecast.completion_probability)
    if not suggestion.forecast.is_exact:
        after = f"about {after}"
    if suggestion.forecast.cost.mean:
        price = format_money(suggestion.added_cost, baseline.currency)
    else:
        price = f"{suggestion.added_agent_calls:.2f} agent calls"
    return f"{subject} lifts completion from {before} to {after}, for {price} a run"


def _format_suggestions(suggestions: Sequence[Suggestion], baseline: Forecast) -> Iterator[str]:
    yield "Suggestions, best value first:" if suggestions else "No higher limit lifts completion."
    for rank, suggestion in enumerate(suggestions, 1):
        yield f"  {rank}. {format_suggestion_sentence(suggestion, baseline)}"
        for change in suggestion.changes:
            yield f"       {_format_limit(change)}: {change.old_value} -> {change.new_value}"


def _format_limit(change: LimitChange) -> str:
    owner = f"`{change.step}`" if change.step else "the run"
    if change.outcome:
        owner += f" on `{change.outcome}`"
    return f"{change.field} of {owner}"


def _format_notes(forecast: Forecast) -> Iterator[str]:
    if forecast.sample_count:
        yield f"Estimated from {format_count(forecast.sample_count, 'sampled run')}."
    elif forecast.are_percentiles_exact:
        yield "The figures are exact for these rates."
    else:
        yield "Probabilities and means are exact for these rates; percentiles are sampled."
    if run_count := forecast.rates.run_count:
        sizes = [f"{step} {rates.sample_size:,}" for step, rates in forecast.rates.steps.items()]
        runs = format_count(run_count, "stored run")
        yield f"Rates come from {runs}. Observed attempts: {', '.join(sizes)}."
    if forecast.unrated_steps:
        steps = ", ".join(f"`{step}`" for step in forecast.unrated_steps)
        yield f"No rates, so assumed to pass at no cost: {steps}."
    if forecast.rates.run_count and not forecast.cost.mean:
        yield "The cost is 0 because the stored runs reported none."
    yield f"This assumes that {ASSUMPTION}."


def _format_estimate(estimate: Estimate, format_value: Callable[[float], str]) -> tuple[str, ...]:
    interval = " to ".join(map(format_value, estimate.mean_interval or ()))
    return format_value(estimate.mean), format_value(estimate.p90), interval
