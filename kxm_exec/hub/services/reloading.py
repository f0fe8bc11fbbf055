"""Replaces the definitions and the secrets of a running hub."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kxm_compile.base.errors import KxmError
from kxm_compile.pipeline.loading import load_hub_workflows
from kxm_exec.base.secret_files import add_secret_files
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.notification_targets import load_targets


def reload_definitions(
    hub: HubContext, *, is_dry_run: bool = False, is_broadcast: bool = True
) -> Json:
    """Load the definitions again, and return their ids by kind of change.

    They take effect after the commit. Raises a 422 `HttpError`, and changes nothing, if invalid.
    With `is_broadcast`, the other processes of a shared store then load their own files.
    """
    try:
        environment = add_secret_files(hub.environment)
        workflows = load_hub_workflows(environment)
        if not workflows and hub.endpoints.definitions:
            # After a truncated write, the hub would otherwise reject every delivery.
            message = "the file has no definitions; restart the hub to remove all of them"
            raise KxmError("reload_failed", message)
        targets = load_targets(hub.workspace)
    except (KxmError, OSError) as error:
        cause = hub.masker.mask_json(str(error))
        hub.log_event("reload_failed", cause=cause)
        message = f"the previous definitions remain in force: {cause}"
        raise HttpError(422, "reload_failed", message) from error
    definitions = list(map(HubDefinition, workflows))
    old = _describe_definitions(hub.endpoints.definitions.values(), hub.active_environment)
    new = _describe_definitions(definitions, environment)
    changes = {
        "workflows": list(new),
        "added": [name for name in new if name not in old],
        "changed": [name for name in new if name in old and old[name] != new[name]],
        "removed": [name for name in old if name not in new],
    }
    if not is_dry_run:
        endpoints = hub.store_definitions(definitions, environment)
        hub.add_commit_hook(hub.activate_endpoints, endpoints, environment, targets)
        hub.log_event("definitions_reloaded", **changes)
        if is_broadcast:
            hub.store.add_event(("reload", ()))
    return changes


def _describe_definitions(
    definitions: Iterable[HubDefinition], environment: Mapping[str, str]
) -> dict[str, object]:
    """Return, by id, all that a reload can change. A definition's hash excludes its secrets."""
    descriptions: dict[str, object] = {}
    for definition in definitions:
        webhook = definition.webhook
        sources = (
            webhook.secret,
            webhook.previous_secret,
            webhook.signal_secret,
            webhook.previous_signal_secret,
        )
        values = [source.read_value(environment) for source in sources if source]
        descriptions[definition.graph.id] = (definition.hash, sources, values)
    return descriptions
