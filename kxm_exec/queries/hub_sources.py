"""Paged reads of a hub's runs, deliveries and queues, from its store or over HTTP.

Both sources return the same values. A page's `next_cursor` is the `before` of the next page.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlencode, urlsplit

from kxm_compile.base.errors import UsageError
from kxm_compile.lowering.snapshot import restore_workflow
from kxm_compile.machine import Result, State
from kxm_compile.machine.trace import TraceEntry
from kxm_exec.base.clock import now_ms
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.base.redaction import find_secret_values, redact_data
from kxm_exec.client import Hub
from kxm_exec.client.transport import build_path, is_loopback
from kxm_exec.hub.model.listing import DeliveryFilter, RunFilter
from kxm_exec.hub.model.records import omit_none
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import listings
from kxm_exec.hub.services.token_files import find_admin_token
from kxm_exec.hub.store.definition_cache import DefinitionCache
from kxm_exec.queries import hub_runs
from kxm_exec.queries.hub_models import (
    HubRunDetail,
    HubRunSummary,
    Json,
    build_run_detail,
    build_run_list,
)
from kxm_exec.queries.models import PathTaken


class RunPage(NamedTuple):
    runs: list[HubRunSummary]
    next_cursor: str | None

    @classmethod
    def from_json(cls, page: Json) -> RunPage:
        return cls(build_run_list(page["runs"], journals={}).runs, page["next"])


class DeliveryPage(NamedTuple):
    deliveries: list[Json]
    """The records of `GET /v1/deliveries`."""
    next_cursor: int | None

    @classmethod
    def from_json(cls, page: Json) -> DeliveryPage:
        return cls(page["deliveries"], page["next"])


class RunActivity(NamedTuple):
    path_taken: PathTaken
    messages: list[Json]
    """Redacted, oldest first."""

    @classmethod
    def from_json(cls, activity: Json) -> RunActivity:
        workflow = restore_workflow(activity["definition"])
        entries = [TraceEntry(step, Result(*result)) for step, *result in activity["attempts"]]
        state = State.from_json(workflow.graph, activity["state"])
        messages = redact_data(activity["messages"], find_secret_values(os.environ))
        return cls(PathTaken(workflow, entries, state), messages)


class HubSource(Protocol):
    """Lists are newest first, and `limit` is from 1 to `MAX_PAGE_SIZE`. Errors are `KxmError`."""

    def list_runs(self, selection: RunFilter, before: str | None, limit: int) -> RunPage: ...

    def get_run(self, run_id: str) -> HubRunDetail: ...

    def get_activity(self, run_id: str) -> RunActivity | None:
        """Return the path and the messages of a run that `get_run` finds, if they are retained."""

    def list_deliveries(
        self, selection: DeliveryFilter, before: int | None, limit: int
    ) -> DeliveryPage: ...

    def get_queues(self) -> Json:
        """Return the body of `GET /v1/queues`: run counts, cost and agents."""


class LocalHubSource:
    """Reads the store of `workspace`, so the hub need not be running."""

    def __init__(self, workspace: str | Path | None = None) -> None:
        self._workspace = workspace

    def list_runs(self, selection: RunFilter, before: str | None, limit: int) -> RunPage:
        with hub_runs.open_store(self._workspace) as store:
            definitions = DefinitionCache(store)
            page = listings.read_run_page(store, definitions, selection, before, limit, now_ms())
            return RunPage.from_json(page)

    def get_run(self, run_id: str) -> HubRunDetail:
        return hub_runs.get_run_detail(run_id, self._workspace)

    def get_activity(self, run_id: str) -> RunActivity | None:
        with hub_runs.open_store(self._workspace) as store:
            if record := store.runs.get_run(run_id):
                run = HubRun(record, DefinitionCache(store))
                return RunActivity.from_json(listings.read_run_activity(store, run, now_ms()))
        path_taken = hub_runs.get_path_taken(run_id, self._workspace)
        return RunActivity(path_taken, []) if path_taken else None

    def list_deliveries(
        self, selection: DeliveryFilter, before: int | None, limit: int
    ) -> DeliveryPage:
        with hub_runs.open_store(self._workspace) as store:
            page = listings.read_delivery_page(store, selection, before, limit)
            return DeliveryPage.from_json(page)

    def get_queues(self) -> Json:
        with hub_runs.open_store(self._workspace) as store:
            return listings.read_queues(store)


class RemoteHubSource:
    """Reads through `hub`, whose token must be the admin token. Purged runs are not found."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def list_runs(self, selection: RunFilter, before: str | None, limit: int) -> RunPage:
        page = self._fetch_json(
            "workflows",
            status=",".join(selection.statuses) or None,
            subject=selection.subject,
            definition=selection.definition_id,
            olderThanMs=selection.older_than_ms,
            search=selection.subject_text,
            before=before,
            limit=limit,
        )
        return RunPage.from_json(page)

    def get_run(self, run_id: str) -> HubRunDetail:
        response = self._fetch_json("workflows", run_id)
        return build_run_detail(response["run"], response["journal"])

    def get_activity(self, run_id: str) -> RunActivity | None:
        return RunActivity.from_json(self._fetch_json("workflows", run_id, "activity"))

    def list_deliveries(
        self, selection: DeliveryFilter, before: int | None, limit: int
    ) -> DeliveryPage:
        page = self._fetch_json(
            "deliveries",
            definition=selection.definition_id,
            result=selection.result,
            before=before,
            limit=limit,
        )
        return DeliveryPage.from_json(page)

    def get_queues(self) -> Json:
        return self._fetch_json("queues")

    def _fetch_json(self, *segments: str, **parameters: Any) -> Json:
        query = urlencode(omit_none(**parameters), errors="replace")
        return self._hub.send_request("GET", f"{build_path('v1', *segments)}?{query}")


def create_admin_client(workspace: str | Path | None) -> Hub:
    """On the hub's host, the token defaults to the generated one, except for an agent process."""
    hub = Hub.from_environment()
    is_agent_process = "KXM_AGENT_ID" in os.environ or "KXM_RUN_ID" in os.environ
    if not hub.token and is_loopback(hub.url) and not is_agent_process:
        token = find_admin_token(urlsplit(hub.url).port, HubWorkspace(workspace))
        hub = replace(hub, token=token)
    if not hub.token:
        raise UsageError("admin_token_missing", "set KXM_AUTH_TOKEN to the hub's admin token")
    return hub
