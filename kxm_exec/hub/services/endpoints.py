"""Maps definition ids to the secrets that verify their starts and signals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain

from kxm_compile.base.hub_text import get_utf16_length
from kxm_compile.model.workflow import SecretSource
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.store.unit_of_work import UnitOfWork

_MIN_SECRET_LENGTH = 16

_SecretSources = tuple[SecretSource | None, ...]
"""The current secret, then the previous ones."""


class WebhookEndpoints:
    """A removed or renamed definition accepts no starts, only signals for its unfinished runs."""

    def __init__(
        self,
        store: UnitOfWork,
        definitions: Iterable[HubDefinition],
        environment: Mapping[str, str],
    ) -> None:
        self.definitions = {definition.graph.id: definition for definition in definitions}
        start_sources: dict[str, _SecretSources] = {}
        signal_sources: dict[str, _SecretSources] = {}
        for definition_id, definition in self.definitions.items():
            webhook = definition.webhook
            start_sources[definition_id] = (webhook.secret, webhook.previous_secret)
            signal_sources[definition_id] = (
                *(
                    (webhook.signal_secret,)
                    if webhook.signal_secret
                    else start_sources[definition_id]
                ),
                webhook.previous_signal_secret,
            )
            definition.prompt  # noqa: B018 - precompiled for the first delivery
        removed_run_counts = {}
        for definition_id, variable in store.definitions.get_callback_variables().items():
            is_removed = definition_id not in self.definitions
            if is_removed and (run_count := store.run_lists.count_unfinished_runs(definition_id)):
                removed_run_counts[definition_id] = run_count
                signal_sources[definition_id] = (SecretSource(variable, None),)
        store.definitions.replace_callback_variables(
            {
                definition_id: sources[0].variable if sources[0] else None
                for definition_id, sources in signal_sources.items()
            }
        )
        self._start_secrets = _read_secrets(start_sources, environment)
        self._signal_secrets = _read_secrets(signal_sources, environment)
        self.secrets = set(chain(*self._start_secrets.values(), *self._signal_secrets.values()))
        all_sources = chain(*start_sources.values(), *signal_sources.values())
        self.secret_variables = {
            source.variable for source in all_sources if source and source.variable
        }
        self.unreachable_run_counts = {
            definition_id: run_count
            for definition_id, run_count in removed_run_counts.items()
            if not self._signal_secrets[definition_id]
        }
        """Unfinished run counts of the removed definitions whose callback secret is unset."""

    def get_start_endpoint(self, definition_id: str) -> tuple[HubDefinition, list[str]]:
        """Return the definition and its start secrets. Raises a 404 `HttpError` if unknown."""
        if definition_id not in self.definitions:
            raise _build_not_found_error()
        return self.definitions[definition_id], self._start_secrets[definition_id]

    def get_signal_secrets(self, definition_id: str) -> list[str]:
        """Return the accepted callback secrets. Raises a 404 `HttpError` if there is none."""
        if not self._signal_secrets.get(definition_id):
            raise _build_not_found_error()
        return self._signal_secrets[definition_id]


def _read_secrets(
    sources_by_id: Mapping[str, _SecretSources], environment: Mapping[str, str]
) -> dict[str, list[str]]:
    secrets = {}
    for definition_id, sources in sources_by_id.items():
        values = [source.read_value(environment) or "" for source in sources if source]
        secrets[definition_id] = [
            value for value in values if get_utf16_length(value) >= _MIN_SECRET_LENGTH
        ]
    return secrets


def _build_not_found_error() -> HttpError:
    return HttpError(404, "webhook_not_found", "webhook workflow not found")
