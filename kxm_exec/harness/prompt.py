"""Renders the prompt for a Runtime agent."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kxm_compile.base.quoting import format_field, join_lines, quote_block
from kxm_compile.model.graph import Access, Requirement
from kxm_exec.base.templates import load_template

_RECENT_RESULT_COUNT = 12
"""These latest results are always included. Of older ones, only each step's last attempt is."""
MAX_HISTORY_LENGTH = 200_000
"""Characters for all previous results: a prompt that exceeds every model's limit blocks the run."""
MAX_TRUNCATION_LENGTH = 32_000
MIN_TRUNCATION_LENGTH = 250
MAX_VALUES_PER_KEY = 100


@dataclass(frozen=True, slots=True)
class PreviousResult:
    """One result from earlier in the run: an agent's reply, a gate, a decision or a signal."""

    step: str
    attempt: int
    outcome: str
    summary: str = ""
    """For a decision, its reason."""
    evidence: Mapping[str, Sequence[str]] = field(default_factory=dict)
    author: str = ""
    """The name of the agent or user."""


class FailedGate(NamedTuple):
    step: str
    output: str
    """Only the tail is included in the prompt."""


class ReplyCorrection(NamedTuple):
    """Asks the agent to correct an invalid reply."""

    validation_error: str
    """The reason that the reply is invalid, such as "it gave no evidence for `plan`"."""
    previous_reply: str


@dataclass(frozen=True, slots=True)
class PromptContext:
    """The values that the prompt template renders."""

    agent: str
    step: str
    attempt: int
    max_attempts: int
    outcomes: Sequence[str]
    """The outcomes that the agent may return."""
    writes: bool = False
    purpose: str = ""
    """The purpose from the agent's definition."""
    agent_instructions: str = ""
    instructions: str = ""
    """The step's instructions, or else its description."""
    request: str = ""
    """The run's prompt."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    repositories: Mapping[str, Access] = field(default_factory=dict)
    """Keyed by path relative to the project root, or by id for a repository without a path."""
    evidence: Sequence[Requirement] = ()
    """The evidence that a passing reply must include."""
    locked_keys: Sequence[str] = ()
    """Evidence keys whose values, or the files that they name, must not change."""
    previous_results: Sequence[PreviousResult] = ()
    """All results, oldest first. `render_prompt` truncates a long history."""
    failed_gate: FailedGate | None = None
    correction: ReplyCorrection | None = None


def render_prompt(context: PromptContext) -> str:
    """Return the prompt. Only the project's own instructions are inserted without quoting."""
    previous_results = context.previous_results
    latest_attempts = {result.step: result.attempt for result in previous_results}
    visible_results = [
        result
        for index, result in enumerate(previous_results)
        if index >= len(previous_results) - _RECENT_RESULT_COUNT
        or latest_attempts[result.step] == result.attempt
    ]
    # No step can declare the example's outcome, so an echoed prompt is not a valid reply.
    example: dict[str, object] = {"outcome": "<outcome>", "summary": "<what you did or found>"}
    if context.evidence:
        example["evidence"] = {
            requirement.key: "<value>" if requirement.minimum == 1 else ["<value>", "<value>"]
            for requirement in context.evidence
        }
    return load_template(__file__, "prompt.md.jinja").render(
        context=context,
        previous_results=visible_results,
        omitted_count=len(previous_results) - len(visible_results),
        max_length=_compute_truncation_length(visible_results),
        max_value_count=MAX_VALUES_PER_KEY,
        example=json.dumps(example),
        format_field=format_field,
        join_lines=join_lines,
        quote_block=quote_block,
        quote_tail=_quote_tail,
    )


def _compute_truncation_length(results: Sequence[PreviousResult]) -> int:
    """Return the length per summary or value at which `results` fit `MAX_HISTORY_LENGTH`."""
    lengths = [len(quote_block(result.summary)) for result in results]
    for result in results:
        for key, values in result.evidence.items():
            lengths += (len(format_field(key, value)) for value in values[:MAX_VALUES_PER_KEY])
    max_length = MAX_TRUNCATION_LENGTH
    while max_length > MIN_TRUNCATION_LENGTH:
        if sum(min(length, max_length) for length in lengths) <= MAX_HISTORY_LENGTH:
            break
        max_length //= 2
    return max_length


def _quote_tail(text: str, max_length: int) -> str:
    """Return the last `max_length` characters of `text` as a block quote."""
    tail = text if len(text) <= max_length else f"[…]{text[-max_length:]}"
    return quote_block(tail.strip("\n"))
