"""Parses and formats traces. Each step produces its listed outcomes in order, and then passes."""

from __future__ import annotations

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.resources import build_parser
from kxm_compile.machine import Result, State, find_result_error
from kxm_compile.model.graph import PASSED, Graph

if TYPE_CHECKING:
    from lark import Lark

_PASS = Result.from_outcome(PASSED)


class TraceEntry(NamedTuple):
    """The step and the result of one attempt."""

    step: str
    result: Result

    def __str__(self) -> str:
        return f"{_quote_name(self.step)}:{format_result(self.result)}"


def format_result(result: Result) -> str:
    """Return `result` in trace syntax: the outcome, or `passed/KEY` for a custom pass."""
    outcome = _quote_name(result.outcome)
    return f"{PASSED}/{outcome}" if result.passed and result.outcome != PASSED else outcome


def format_trace(walk: Sequence[TraceEntry]) -> str:
    """Return the shortest trace that replays `walk`. Each step's trailing passes are omitted."""
    last_indexes = {entry.step: index for index, entry in enumerate(walk) if entry.result != _PASS}
    entries = (
        entry for index, entry in enumerate(walk) if index <= last_indexes.get(entry.step, -1)
    )
    return " ".join(_format_entry(entry, len(list(group))) for entry, group in groupby(entries))


class TraceReader:
    """Provides the results of a trace on demand. Raises `UsageError` for an invalid trace."""

    def __init__(self, graph: Graph, trace: str = "") -> None:
        self._graph = graph
        self._queues: dict[str, deque[tuple[TraceEntry, int]]] = defaultdict(deque)
        for entry, count in _parse_trace(trace) if trace.strip() else ():
            if entry.step not in graph.nodes_by_id:
                hint = format_suggestion(entry.step, graph.nodes_by_id)
                raise _build_trace_error(f"`{graph.id}` has no step `{entry.step}`; {hint}")
            self._queues[entry.step].append((entry, count))

    def pop_result(self, state: State) -> Result:
        """Return the active step's next result. Raises `UsageError` if it is not possible."""
        queue = self._queues.get(state.step)
        if not queue:
            return _PASS
        entry, count = queue.popleft()
        if count > 1:
            queue.appendleft((entry, count - 1))
        node, result = self._graph.nodes_by_id[entry.step], entry.result
        # A Runtime agent can report any outcome, and `advance` fails the run. The hub rejects it.
        if not node.retry and not result.passed and result.outcome not in node.edges:
            return result
        if reason := find_result_error(self._graph, state, result):
            raise _build_trace_error(f"invalid trace entry {entry}: {reason}")
        return result

    def list_unused_entries(self) -> list[str]:
        """Return the entries that `pop_result` has not consumed, in trace syntax."""
        return [_format_entry(*item) for queue in self._queues.values() for item in queue]


@cache
def _get_parser() -> Lark:
    return build_parser("trace", maybe_placeholders=True)


def _parse_trace(trace: str) -> Iterator[tuple[TraceEntry, int]]:
    from lark import UnexpectedInput

    try:
        entries: Iterable[Any] = _get_parser().parse(trace).children
    except UnexpectedInput as error:
        remainder = trace[error.pos_in_stream or 0 :]
        raise _build_trace_error(
            f"cannot parse the trace at `{remainder[:30]}`; write step:outcome or step:outcome*2,"
            ' with "quotes" around an id that contains a space, colon, comma, slash or asterisk'
        ) from None
    for tree in entries:
        *names, count = tree.children
        step, outcome, key = (name and _unquote_name(name.children[0]) for name in names)
        if key is not None and outcome != PASSED:
            raise _build_trace_error(f"only `passed` takes a key after a slash, not `{outcome}`")
        result = Result.from_outcome(outcome) if key is None else Result(key, True)
        yield TraceEntry(step, result), int(count or 1)


def _unquote_name(token: Any) -> str:
    return str(json.loads(token) if token.type == "QUOTED" else token)


def _quote_name(name: str) -> str:
    return name if re.fullmatch(r"[\w.-]+", name) else json.dumps(name, ensure_ascii=False)


def _format_entry(entry: TraceEntry, count: int) -> str:
    return f"{entry}*{count}" if count > 1 else str(entry)


def _build_trace_error(message: str) -> UsageError:
    return UsageError("trace_invalid", message)
