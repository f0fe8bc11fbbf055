"""Reads the statistics rows of either plane, and groups their measures by key."""

from __future__ import annotations

import struct
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_exec.base.database import StoreError
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.base.run_statistics import (
    MEASURES_FORMAT,
    UNKNOWN,
    AttemptKey,
    Measures,
    RowValues,
    RunKey,
    decode_attempt_key,
    decode_run_key,
)

if TYPE_CHECKING:
    from kxm_compile.model.workflow import Workflow

DAY_MS = 86_400_000
ALL_TIME = range(2**62)


class WorkflowSamples(NamedTuple):
    """Each value holds the packed `Measures` of every sample that has its key."""

    workflow_id: str
    currency: str
    runs: Mapping[tuple[int, RunKey], bytes]
    """By the start of the day on which the run ended, and its key."""
    attempts: Mapping[AttemptKey, bytes]


def build_period(since_ms: int | None, until_ms: int | None) -> range:
    """Return the period between two optional Unix times. Raises `UsageError` if it is empty."""
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise UsageError("usage_error", "--since must be earlier than --until")
    return range(since_ms or 0, ALL_TIME.stop if until_ms is None else until_ms)


def read_runtime_rows(
    path: Path, period: range = ALL_TIME, workflow_ids: Sequence[str] | None = None
) -> Iterable[RowValues]:
    """Return the rows of the checkout that contains `path`, and of its related checkouts."""
    from kxm_exec.runtime.engine.engine_selection import has_replicas
    from kxm_exec.runtime.workspace.state_directory import StateDirectory

    directory = StateDirectory.find_enclosing(path, read_only=True)
    directories = [directory, *directory.find_related()] if directory else []
    stores = [directory.store for directory in directories if directory.store_path.exists()]
    rows: Iterable[RowValues] = chain.from_iterable(
        store.read_statistics(period, workflow_ids) for store in stores
    )
    if any(has_replicas(directory.path) for directory in directories):
        # Each clone stores Temporal runs in its own order, on which no result may depend.
        rows = sorted(rows, key=itemgetter(2, 0))  # By `ended_at`, then `run_id`.
    # A run that was adopted after it ended has a row in both stores.
    return {row[0]: row for row in rows}.values() if len(stores) > 1 else rows


def read_hub_rows(
    workspace: str | Path | None,
    period: range = ALL_TIME,
    workflow_ids: Sequence[str] | None = None,
) -> Iterable[RowValues]:
    """Yield the rows of the hub in `workspace`, or none if it has no store."""
    from kxm_exec.hub.store.opening import open_hub_store

    hub_workspace = HubWorkspace(workspace)
    if hub_workspace.has_store():
        with closing(open_hub_store(hub_workspace, read_only=True)) as store:
            yield from store.read_statistics(period, workflow_ids)


def read_workflow_samples(
    workflow: Workflow,
    workspace: str | Path | None = None,
    period: range = ALL_TIME,
    project_root: Path | None = None,
) -> WorkflowSamples | None:
    """Return the samples of the runs of `workflow` on its plane, or None if there are none.

    `project_root` is the checkout that has the runs, if `workflow` was loaded from elsewhere.
    """
    graph = workflow.graph
    if workflow.webhook:
        rows = read_hub_rows(workspace, period, [graph.id])
    elif workflow.project:
        from kxm_exec.runtime.api.runtime import IS_SUPPORTED

        workflow_ids = [graph.id, *(workflow.document.get("aliases") or ())]
        root = project_root or workflow.project.root
        rows = read_runtime_rows(root, period, workflow_ids) if IS_SUPPORTED else []
    else:
        rows = []
    groups = group_samples(rows, graph.id, graph.limits.currency or "USD")
    if not groups:
        return None
    (samples,) = groups
    return samples._replace(attempts=_resolve_step_aliases(workflow, samples.attempts))


def group_samples(
    rows: Iterable[RowValues], workflow_id: str | None = None, currency: str | None = None
) -> list[WorkflowSamples]:
    """Return the samples of each workflow, by id. Raises `store_damaged` for a malformed row.

    With `workflow_id`, all rows count toward that workflow. A cost in another currency than
    `currency`, by default that of the workflow's last run, becomes unknown.
    """
    groups: dict[str, _EncodedSamples] = defaultdict(_EncodedSamples)
    try:
        for _, workflow, ended_at, run_key, run_measures, attempt_keys, attempt_measures in rows:
            group = groups[workflow_id or workflow]
            group.runs[run_key, ended_at // DAY_MS] += run_measures
            group.paths[run_key, attempt_keys] += attempt_measures
            group.last_run_key = run_key
        return [groups[name].decode(name, currency) for name in sorted(groups)]
    except (TypeError, ValueError, AttributeError, struct.error) as error:
        message = "the table `run_statistics` is damaged; restore the store from a backup"
        raise StoreError("store_damaged", message) from error


class _EncodedSamples:
    """Most runs take one of a few paths, so the keys of each path are decoded only once."""

    def __init__(self) -> None:
        self.runs: dict[tuple[str, int], bytearray] = defaultdict(bytearray)
        self.paths: dict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self.last_run_key = ""

    def decode(self, workflow_id: str, currency: str | None) -> WorkflowSamples:
        decode_run = cache(decode_run_key)
        currency = currency or decode_run(self.last_run_key).currency
        size = MEASURES_FORMAT.size

        def read_measures(run_key: str, packed: bytearray, sample_count: int) -> bytes:
            if len(packed) % (size * sample_count):
                raise ValueError("the measures do not match their keys")
            return (
                bytes(packed) if decode_run(run_key).currency == currency else _erase_costs(packed)
            )

        runs = {
            (day * DAY_MS, decode_run(run_key)): read_measures(run_key, packed, 1)
            for (run_key, day), packed in self.runs.items()
        }
        parts: dict[str, list[bytes]] = defaultdict(list)
        for (run_key, path), packed in self.paths.items():
            keys = path.splitlines()
            measures = read_measures(run_key, packed, len(keys) or 1)
            for index, key in enumerate(keys):
                offsets = range(index * size, len(measures), len(keys) * size)
                parts[key].append(b"".join([measures[start : start + size] for start in offsets]))
        attempts = {decode_attempt_key(key): b"".join(parts[key]) for key in parts}
        return WorkflowSamples(workflow_id, currency, runs, attempts)


def count_samples(packed: bytes) -> int:
    return len(packed) // MEASURES_FORMAT.size


def unpack_columns(packed_measures: Iterable[bytes]) -> list[list[float]]:
    """Return the values of each field of `Measures`."""
    values = array("d", b"".join(packed_measures))
    if sys.byteorder == "big":
        values.byteswap()
    field_count = len(Measures._fields)
    return [values[index::field_count].tolist() for index in range(field_count)]


def _resolve_step_aliases(
    workflow: Workflow, attempts: Mapping[AttemptKey, bytes]
) -> dict[AttemptKey, bytes]:
    from kxm_compile.forecast.rates import build_step_resolver

    resolver = build_step_resolver(workflow)
    resolved_attempts: dict[AttemptKey, bytes] = defaultdict(bytes)
    for key, packed in attempts.items():
        resolved_attempts[key._replace(step=resolver.resolve_id(key.step))] += packed
    return dict(resolved_attempts)


def _erase_costs(packed: bytearray) -> bytes:
    samples = map(Measures._make, MEASURES_FORMAT.iter_unpack(packed))
    return b"".join(MEASURES_FORMAT.pack(*sample._replace(cost=UNKNOWN)) for sample in samples)
