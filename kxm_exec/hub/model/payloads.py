"""What a definition reads from a payload, compiled once for all of its deliveries."""

from __future__ import annotations

from collections import defaultdict

from kxm_compile.model.template import EVENT_PATHS, PayloadPath, parse_template
from kxm_compile.model.triggers import compile_trigger, list_filter_paths
from kxm_compile.model.workflow import Webhook
from kxm_exec.hub.model.records import Json

FieldTree = dict[str, "FieldTree"]
"""The keys to keep in an object. An empty tree keeps the whole value."""


class PayloadMatcher:
    def __init__(self, webhook: Webhook) -> None:
        self.matches_start = compile_trigger(webhook.start_on)
        self.matches_cancel = webhook.cancel_on and compile_trigger(webhook.cancel_on)
        self._tree = _build_field_tree(webhook)

    def select_fields(self, payload: Json) -> Json:
        """Return only the fields of `payload` that the definition reads. An absent one is None."""
        return _select_fields(payload, self._tree) if self._tree else payload


def _build_field_tree(webhook: Webhook) -> FieldTree:
    """Return the fields that the event name, the filters and the templates of `webhook` read."""
    paths: list[PayloadPath] = [*EVENT_PATHS]
    for trigger in webhook.triggers:
        if trigger.filter:
            paths += list_filter_paths(trigger.filter)
    for text in (webhook.prompt_template, webhook.subject or ""):
        paths += [placeholder.path for placeholder in parse_template(text).placeholders]
    return _merge_paths(paths)


def _select_fields(payload: Json, tree: FieldTree) -> Json:
    selection = {}
    for key, subtree in tree.items():
        value = payload.get(key)
        if subtree and isinstance(value, dict):
            value = _select_fields(value, subtree)
        selection[key] = value
    return selection


def _merge_paths(paths: list[PayloadPath]) -> FieldTree:
    if () in paths:
        return {}
    suffixes_by_key = defaultdict(list)
    for path in paths:
        suffixes_by_key[path[0]].append(path[1:])
    return {key: _merge_paths(suffixes) for key, suffixes in suffixes_by_key.items()}
