"""Assertions about every run: `a before b`, `a after b` and `a at most 4 times`."""

from __future__ import annotations

import json
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.analysis.ordering import find_completion_without, find_entry_before, match_passes
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.base.formatting import find_closest_match, format_times
from kxm_compile.base.resources import build_parser, get_resource_directory
from kxm_compile.diagnostics.document import Location
from kxm_compile.testing.errors import InvalidTestError, get_node

if TYPE_CHECKING:
    from lark import Lark

_SYNTAX_HINT = (
    "write `A before B`, `A after B` or `A at most N times`; quote an id that contains a space"
)
_KEYWORDS = ("before", "after", "at most", "times", "once", "twice")
_COUNT_WORDS = {"once": 1, "twice": 2}


class Counterexample(NamedTuple):
    message: str
    run: WitnessRun


def find_counterexample(
    analyzer: BudgetAnalyzer, text: str, location: Location
) -> Counterexample | None:
    """Return a run that violates the assertion `text`, or None if the assertion holds.

    Raises `InvalidTestError` if `text` is invalid, and `SearchLimitError` if it is undecided.
    """
    tree = _parse_assertion(text, location)
    subject, operand = (
        json.loads(token) if token[0] == '"' else str(token) for token in tree.children
    )
    node = get_node(analyzer.graph, subject, location)
    if tree.data == "at_most":
        attempt_count = (_COUNT_WORDS.get(operand) or int(operand)) + 1
        run = analyzer.find_run_with_attempts(node, attempt_count)
        message = f"a run can attempt `{subject}` {format_times(attempt_count)}"
    elif tree.data == "before":
        later_node = get_node(analyzer.graph, operand, location)
        run = find_entry_before(analyzer.search, later_node, match_passes(node))
        message = f"a run can enter `{operand}` before `{subject}` has passed"
    else:
        trigger = get_node(analyzer.graph, operand, location)
        run = find_completion_without(
            analyzer.search, lambda step, _: step is trigger, match_passes(node)
        )
        message = f"a run can complete without passing `{subject}` after its last `{operand}`"
    return Counterexample(message, run) if run else None


@cache
def _get_parser() -> Lark:
    return build_parser("assertion", import_paths=[str(get_resource_directory("grammar"))])


def _parse_assertion(text: str, location: Location) -> Any:
    from lark import UnexpectedInput, UnexpectedToken

    try:
        return _get_parser().parse(text)
    except UnexpectedInput as error:
        is_at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        words = [] if is_at_end else text[error.pos_in_stream or 0 :].split()
    if not words:
        raise InvalidTestError(
            "assertion_invalid", "this assertion is incomplete", location, _SYNTAX_HINT
        )
    unexpected_text = " ".join(words[: 2 if words[0] == "at" else 1])
    suggestion = find_closest_match(unexpected_text, _KEYWORDS)
    hint = (
        f"did you mean `{suggestion}`?"
        if suggestion and suggestion != unexpected_text
        else _SYNTAX_HINT
    )
    message = f"cannot parse this assertion at `{unexpected_text[:30]}`"
    raise InvalidTestError("assertion_invalid", message, location, hint)
