"""The state that all services share: the store, the clock and the commit hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from kxm_compile.base.constants import INLINE_VARIABLE
from kxm_compile.model.workflow import Workflow
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.base.database_url import DATABASE_URL_VARIABLE
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.base.redaction import find_secret_values, is_credential_like, select_maskable_secrets
from kxm_exec.base.secret_files import add_secret_files
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.records import AgentRecord, Json
from kxm_exec.hub.model.settings import HubSettings
from kxm_exec.hub.services.endpoints import WebhookEndpoints
from kxm_exec.hub.services.listeners import ListenerRegistry
from kxm_exec.hub.services.masking import CredentialMasker
from kxm_exec.hub.services.notification_targets import load_targets
from kxm_exec.hub.services.tokens import HubTokens, hash_agent_key
from kxm_exec.hub.services.uptime import UptimeClock, read_saved_uptime
from kxm_exec.hub.store.definition_cache import DefinitionCache
from kxm_exec.hub.store.unit_of_work import UnitOfWork
from kxm_exec.notifications.targets import NotificationTarget, list_url_variables

_format_iso = lru_cache(maxsize=16)(format_iso)


class HubContext:
    """The store is the source of truth. State held here may be lost or stale without harm."""

    def __init__(
        self,
        store: UnitOfWork,
        workflows: Iterable[Workflow],
        environment: Mapping[str, str],
        tokens: HubTokens,
        workspace: HubWorkspace,
        log: Callable[[Json], None],
        clock: Callable[[], int] = now_ms,
        monotonic_clock: Callable[[], int] | None = None,
    ) -> None:
        self.store, self.tokens, self.workspace = store, tokens, workspace
        self.environment, self._log_sink = environment, log
        self.settings = HubSettings.from_environment(environment)
        self.definitions = DefinitionCache(store)
        self.listeners = ListenerRegistry()
        self.coordinators: dict[str, AgentRecord] = {}
        """A cache by definition hash. Agents are never deleted, and a name never changes its id."""
        self.event_handlers: dict[str, Callable[..., object]] = {
            "message_queued": self.listeners.notify_new_message,
            "message_closed": self.listeners.publish_message_event,
            "presence_changed": self.listeners.broadcast_presence,
            "streams_revoked": self.listeners.close_agent_streams,
            "agent_registered": self.coordinators.clear,
        }
        """By event name. A shared store saves the names."""
        self.export_requested = False
        """Set by an operation whose response should wait for the due runs to be exported."""
        self.commit_hooks: list[Callable[[], object]] = []
        self.clock = clock
        self.monotonic_clock = monotonic_clock or clock
        """Measures durations. If omitted, every change of `clock` counts as elapsed time."""
        with store.transaction():
            started_ms = clock()
            saved_ms = read_saved_uptime(store, started_ms)
            self.uptime = UptimeClock(self.monotonic_clock, saved_ms, started_ms)
            self.update_time()
            store.metadata.save_uptime(self.uptime_ms)
            if not store.has_other_processes():
                store.agents.mark_all_offline()
                store.last_seen_uptimes.clear()
            environment = add_secret_files(environment)
            endpoints = self.store_definitions(list(map(HubDefinition, workflows)), environment)
            self._initial_key_hashes = store.agents.list_key_hashes()
        self._credentials = {tokens.admin, *tokens.projects.values()}
        if workspace.database_url:
            self._credentials |= {workspace.database_url.text, *workspace.database_url.passwords}
        if tokens.saved_admin:
            self._credentials.add(tokens.saved_admin)
        self.secret_env_names: list[str] = []
        """The variables that a worker must withhold from its harness."""
        self.activate_endpoints(endpoints, environment, load_targets(workspace))
        self._log_weak_tokens()

    def store_definitions(
        self, definitions: list[HubDefinition], environment: Mapping[str, str]
    ) -> WebhookEndpoints:
        """Store `definitions` and their schedules, and return their inactive endpoints."""
        for definition in definitions:
            self.definitions.pin_definition(definition)
        _replace_schedules(self.store, definitions, self.now_ms)
        return WebhookEndpoints(self.store, definitions, environment)

    def activate_endpoints(
        self,
        endpoints: WebhookEndpoints,
        environment: Mapping[str, str],
        notification_targets: Mapping[str, NotificationTarget],
    ) -> None:
        """Serve `endpoints`. The secrets of earlier endpoints stay masked and withheld."""
        for definition_id, run_count in endpoints.unreachable_run_counts.items():
            log_fields = {"definitionId": definition_id, "runs": run_count}
            self._log_sink({"time": self.now_iso, "event": "runs_stranded", **log_fields})
        self.notification_targets = notification_targets
        self.active_environment = environment
        """`environment` with the secret files as they were last read."""
        url_variables = list_url_variables(notification_targets.values())
        urls = {environment.get(name, "").strip() for name in url_variables} - {""}
        self._credentials |= endpoints.secrets | urls
        # Masking an ordinary word would corrupt the text and the keys of requests.
        weak_credentials = {value for value in self._credentials if not is_credential_like(value)}
        credentials = self._credentials - weak_credentials
        names = chain.from_iterable(map(_list_identifiers, endpoints.definitions.values()))
        identifiers = [*self.tokens.projects, *names]
        self.masker = CredentialMasker(credentials, identifiers, self._is_stored_key)
        secret_values = {*credentials, *find_secret_values(environment)} - weak_credentials
        self.secrets = select_maskable_secrets(secret_values)
        """The values to mask in exports."""
        self.endpoints = endpoints
        self.secret_env_names = self._list_secret_variables(environment, credentials)

    def write_log(self, line: Json) -> None:
        """Mask `line`, which may quote request headers, and log it immediately."""
        self._log_sink(self.masker.mask_json(line))

    def read_gauges(self) -> dict[str, float]:
        """Return the current value of each stored metric of `GET /metrics`."""
        failures = self.store.run_lists.count_export_failures()
        run_counts = self.store.run_lists.count_runs_by_status()
        oldest_ms = self.store.run_lists.get_oldest_unfinished_ms() or self.now_ms
        return {
            "queue_depth": run_counts["queued"],
            "runs_running": run_counts["running"],
            "runs_waiting": run_counts["waiting"],
            "oldest_unfinished_run_age_seconds": max(self.now_ms - oldest_ms, 0) / 1000,
            "cost_usd": self.store.metadata.get_total_cost(),
            "online_agents": len(self.store.agents.list_online_agent_ids()),
            "retrospectives_unwritten": failures["retrospective"],
            "archives_unwritten": failures["archive"],
        }

    def get_export_status(self) -> Json:
        """Return the `exportFailures` field of `GET /ready`, or no field if nothing has failed."""
        failures = self.store.run_lists.count_export_failures()
        return {"exportFailures": failures} if any(failures.values()) else {}

    def update_time(self) -> None:
        """Read the clock. All operations in one transaction share `now_ms`."""
        self.now_ms = self.clock()
        self.now_iso = self.get_iso_after(0)
        self.uptime_ms = self.uptime.read_uptime(self.now_ms)
        self.store.session.offset_ms = self.uptime.offset_ms

    def get_iso_after(self, delay_ms: int) -> str:
        """Return the ISO timestamp `delay_ms` after `now_ms`."""
        return _format_iso(self.now_ms + delay_ms)

    def generate_id(self, prefix: str) -> str:
        """Return a new time-ordered run or message id."""
        return self.store.session.generate_id(prefix, self.now_ms)

    def add_commit_hook(self, hook: Callable[..., object], *arguments: Any) -> None:
        """Call `hook` with `arguments` after the current transaction commits."""
        self.commit_hooks.append(partial(hook, *arguments))

    def publish_event(self, name: str, *arguments: Any) -> None:
        """Call the handler of `name` in every process, after the current transaction commits."""
        self.commit_hooks.append(partial(self.event_handlers[name], *arguments))
        self.store.add_event((name, arguments))

    def log_event(self, event: str, **fields: object) -> None:
        """Log `event` after the commit. `fields` contain no payload text but a subject."""
        line = {"time": self.now_iso, "event": event, **fields}
        self.commit_hooks.append(partial(self._log_sink, line))

    def _list_secret_variables(
        self, environment: Mapping[str, str], credentials: set[str]
    ) -> list[str]:
        names = {"KXM_AUTH_TOKEN", "KXM_PROJECT_TOKENS", *self.endpoints.secret_variables}
        if self.workspace.database_url:
            names.update((DATABASE_URL_VARIABLE, "PGPASSWORD"))
        names.update(self.secret_env_names, list_url_variables(self.notification_targets.values()))
        names.update(name for name, value in environment.items() if value.strip() in credentials)
        inline_definitions = environment.get(INLINE_VARIABLE, "")
        if self.masker.mask_json(inline_definitions) != inline_definitions:
            names.add(INLINE_VARIABLE)
        return sorted(names)

    def _log_weak_tokens(self) -> None:
        warning = {
            "time": self.now_iso,
            "event": "weak_token",
            "message": "the token is guessable and is not masked in requests; use a random token",
        }
        if not is_credential_like(self.tokens.admin):
            self._log_sink(warning | {"variable": "KXM_AUTH_TOKEN"})
        for project, token in self.tokens.projects.items():
            if not is_credential_like(token):
                self._log_sink(warning | {"variable": "KXM_PROJECT_TOKENS", "project": project})

    def _is_stored_key(self, key: str) -> bool:
        tokens = (self.tokens.admin, *self.tokens.projects.values())
        return any(hash_agent_key(token, key) in self._initial_key_hashes for token in tokens)


def _replace_schedules(store: UnitOfWork, definitions: list[HubDefinition], now_ms: int) -> None:
    """An unchanged schedule keeps its next occurrence, even if that has passed."""
    schedules = {
        (definition.graph.id, f"{schedule.cron} {schedule.time_zone}"): schedule
        for definition in definitions
        if (schedule := definition.webhook.schedule)
    }
    stored_keys = set(store.schedules.get_expressions().items())
    for definition_id, _ in stored_keys - schedules.keys():
        store.schedules.delete_schedule(definition_id)
    for key in schedules.keys() - stored_keys:
        from kxm_compile.model.schedules import get_next_occurrence

        store.schedules.add_schedule(*key, get_next_occurrence(schedules[key], now_ms))


def _list_identifiers(definition: HubDefinition) -> list[str]:
    """Return the names in `definition` that a request must match."""
    graph, webhook = definition.graph, definition.webhook
    names = [graph.id, graph.coordinator, webhook.project]
    for trigger in webhook.triggers:
        names += trigger.events
        for condition in trigger.filter.walk() if trigger.filter else ():
            names += [condition.path, *condition.values]
    for node in graph.nodes:
        names += [node.id, *node.edges, *(requirement.key for requirement in node.evidence)]
    return names
