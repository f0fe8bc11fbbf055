"""The archive file of a purged run: its API representation, journal and attempt history."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import orjson

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_compile.machine import Result, State, advance
from kxm_compile.model.graph import FAILED, PASSED, Graph
from kxm_exec.base.hub_workspace import get_archive_path
from kxm_exec.hub.model.records import JournalEntry, Json
from kxm_exec.hub.model.run import HubRun

AttemptHistory = list[tuple[str, str, bool]]
"""The stage id, outcome and pass flag of each attempt."""

_RUN_FIELDS = {
    *("id", "definitionId", "definitionHash", "project", "status", "stages"),
    *("deliveryId", "targetAgentName", "createdAt", "updatedAt"),
}


def write_archive(run: HubRun, view: Json, journal: list[JournalEntry]) -> None:
    """Write the archive of `run` durably. Raises `OSError`."""
    content = {"run": view, "journal": journal, "walk": run.record.get("walk", [])}
    write_atomic(get_archive_path(run.id), orjson.dumps(content), durable=True)


def read_archive(run_id: str) -> Json:
    """Return the archive of `run_id`. Raises `KxmError` if it is missing or invalid."""
    with translate_archive_errors(run_id):
        content: Json = orjson.loads(get_archive_path(run_id).read_bytes())
        if missing_fields := _RUN_FIELDS - content["run"].keys():
            raise KeyError(min(missing_fields))
        if content["run"]["id"] != run_id or not isinstance(content["journal"], list):
            raise ValueError("it does not contain this run and its journal")
        return content


@contextmanager
def translate_archive_errors(run_id: str) -> Iterator[None]:
    """Convert an error in reading the archive of `run_id` to a `KxmError` that names the file."""
    prefix = f"run {run_id} was purged, and its archive {get_archive_path(run_id)}"
    try:
        yield
    except FileNotFoundError as error:
        message = f"{prefix} does not exist; check KXM_STATE_HOME, and run this as the hub's user"
        raise KxmError("workflow_not_found", message) from error
    except OSError as error:
        raise KxmError("state_unavailable", f"{prefix} is unreadable: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        message = f"{prefix} is damaged: {cause}; restore it from a backup"
        raise KxmError("store_damaged", message) from error


def replay_archive(graph: Graph, content: Json) -> tuple[AttemptHistory, State]:
    """Return the attempts of an archived run, and its final state."""
    history = content["walk"] if "walk" in content else _infer_attempt_history(graph, content)
    state = State.create_initial(graph)
    for _, outcome, passed in history:
        state = advance(graph, state, Result(outcome, passed)).state
    return history, state.terminate(content["run"]["status"], content["run"].get("reason", ""))


def _infer_attempt_history(graph: Graph, content: Json) -> AttemptHistory:
    """Rebuild the `walk` that older archives lack.

    Each failed attempt and each declared transition was recorded, so any other attempt passed.
    """
    view = content["run"]
    final_attempts = tuple(stage["attempts"] for stage in view["stages"])
    transitions = deque(view.get("transitions", ()))
    events = deque(entry for entry in content["journal"] if _is_attempt_event(graph, entry))
    history: AttemptHistory = []
    state = State.create_initial(graph)
    while state.is_running and (transitions or state.attempt_counts != final_attempts):
        attempt = state.step, state.attempt_counts[graph.nodes_by_id[state.step].index] + 1
        result = Result(PASSED, True)
        if error := _pop_event(events, "error", attempt):
            result = Result(FAILED if error["severity"] == "error" else "warning", False)
        if _pop_event(events, "state-change", attempt):
            result = Result(transitions.popleft()["outcome"], result.passed)
        history.append((state.step, result.outcome, result.passed))
        state = advance(graph, state, result).state
    return history


def _is_attempt_event(graph: Graph, entry: JournalEntry) -> bool:
    if "attempt" not in entry:
        return False
    node = graph.nodes_by_id[entry["stageId"]]
    prefixes = {"error": f"{node.label}: ", "state-change": f"typed transition {node.id} -> "}
    prefix = prefixes.get(entry["category"])
    return prefix is not None and entry["summary"].startswith(prefix)


def _pop_event(
    events: deque[JournalEntry], category: str, attempt: tuple[str, int]
) -> JournalEntry | None:
    if not events or events[0]["category"] != category:
        return None
    if (events[0]["stageId"], events[0]["attempt"]) != attempt:
        return None
    if "class:transition_budget_exhausted" in events[0]["evidence"]:
        return None
    return events.popleft()
