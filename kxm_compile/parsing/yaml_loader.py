"""Builds plain data from libyaml's events, with YAML 1.2 core types and the format's limits."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, tee
from typing import Any, NoReturn

from yaml import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    YAMLError,
)

from kxm_compile.diagnostics.document import Document, Location
from kxm_compile.diagnostics.findings import build_error
from kxm_compile.parsing.errors import (
    ParseError,
    build_duplicate_key_error,
    build_non_finite_error,
    locate_span,
    normalize_number,
)
from kxm_compile.parsing.yaml_errors import build_yaml_syntax_error
from kxm_compile.parsing.yaml_events import get_event_span, iter_event_batches, retain_events

MAX_DEPTH = 32
"""The document and each enclosing list count as 1 level, and each enclosing mapping as 2."""
MAX_NODES = 16_384
MAX_KEYS = 8_192
MAX_ITEMS = 4_096
MAX_SCALAR_BYTES = 65_536
_NODES_PER_ENTRY = 3
"""A mapping entry counts as a node, and so do its key and its value."""

_KEYWORD_VALUES: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER_FIRST_CHARACTERS = frozenset("0123456789+-.")
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<octal_or_hex>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)

_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_STRING_TAGS = ("!", f"{_STANDARD_TAG_PREFIX}str")
_CORE_TAG_TYPES: dict[str, tuple[type, ...]] = {
    "map": (dict,),
    "seq": (list,),
    "str": (str,),
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
}
_FORBIDDEN_TAGS = ("binary", "merge", "omap", "pairs", "set", "timestamp")

# Keys, ids and limits recur within a file and across files, so each is converted once.
_plain_scalar_cache: dict[str, Any] = {}
_MAX_CACHED_SCALARS = 4_096
_MAX_CACHED_SCALAR_LENGTH = 40


def load_yaml(document: Document) -> Any:
    """Return the root mapping of `document.text`. Raises `ParseError` at the first error."""
    try:
        batches, recorded_batches = tee(iter_event_batches(document.text))
        data = _YamlLoader(document, chain.from_iterable(batches)).read_root()
    except YAMLError as error:
        raise ParseError(build_yaml_syntax_error(document, error)) from None
    except UnicodeDecodeError:
        message = "the `%` escapes in a YAML tag are not UTF-8"
        location = locate_span(document, 0, 0)
        raise ParseError(build_error("invalid_yaml", message, location)) from None
    retain_events(document.text, chain.from_iterable(recorded_batches))
    return data


def _parse_plain_scalar(text: str) -> Any:
    """Return the value of an unquoted scalar. Raises `OverflowError` for a non-finite number."""
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if text[0] not in _NUMBER_FIRST_CHARACTERS:
        return text
    match = _NUMBER.fullmatch(text)
    if not match:
        return text
    if not match.lastgroup:
        raise OverflowError
    return normalize_number(float(text if match["decimal"] else int(text, 0)))


class _YamlLoader:
    """A recursive descent over the events of one document."""

    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self.document = document
        self.events = events
        self.key_count = 0
        self.item_count = 0

    def read_root(self) -> Any:
        next(self.events)  # Stream start.
        event, data = next(self.events), None
        if type(event) is DocumentStartEvent:
            event = next(self.events)
            data = self.read_value(event, depth=1)
            next(self.events)  # Document end.
            next_event = next(self.events)
            if type(next_event) is DocumentStartEvent:
                message = "the file contains a second document"
                hint = "remove this `---`, or move the second document to a separate file"
                self.raise_error("invalid_yaml", message, next_event, hint)
        # Checked last, because otherwise this limit would always be reached before `MAX_KEYS`.
        if 1 + self.item_count + _NODES_PER_ENTRY * self.key_count > MAX_NODES:
            self.raise_error("node_limit", f"the file has over {MAX_NODES:,} nodes", event)
        if type(data) is dict:
            return data
        if data is None:
            message, location = "the file is empty", locate_span(self.document, 0, 0)
        else:
            message, location = "the root value must be a mapping", self.locate_event(event)
        hint = "start the file with `schema:`"
        raise ParseError(build_error("root_not_object", message, location, help=hint))

    def read_value(self, event: Any, depth: int) -> Any:
        if event.anchor or depth > MAX_DEPTH:
            self.reject_node(event)
        if type(event) is ScalarEvent:
            if event.value in _plain_scalar_cache and not (event.tag or event.style):
                return _plain_scalar_cache[event.value]
            value = self.read_scalar(event)
        elif type(event) is MappingStartEvent:
            value = self.read_mapping(depth + 2)
        else:
            value = self.read_sequence(depth + 1)
        if event.tag:
            self.check_tag(event, value)
        return value

    def read_scalar(self, event: Any) -> Any:
        text = event.value
        # A character has at most 4 bytes, so short strings need no encoding.
        if len(text) > MAX_SCALAR_BYTES // 4 and len(text.encode()) > MAX_SCALAR_BYTES:
            message = f"this string exceeds {MAX_SCALAR_BYTES:,} bytes"
            self.raise_error("scalar_limit", message, event)
        is_string = event.tag in _STRING_TAGS if event.tag else event.style
        if is_string:
            return text
        try:
            value = _parse_plain_scalar(text)
        except OverflowError:
            raise ParseError(build_non_finite_error(self.locate_event(event))) from None
        has_capacity = len(_plain_scalar_cache) < _MAX_CACHED_SCALARS
        if has_capacity and len(text) <= _MAX_CACHED_SCALAR_LENGTH:
            _plain_scalar_cache[text] = value
        return value

    def read_mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        key_events: dict[str, Any] = {}
        for event in self.events:
            if type(event) is MappingEndEvent:
                break
            self.key_count += 1
            key = self.read_value(event, depth)
            if type(key) is not str or (key == "<<" and not event.style):
                self.reject_key(event, key)
            if key in key_events:
                spans = get_event_span(key_events[key]), get_event_span(event)
                raise ParseError(build_duplicate_key_error(self.document, key, *spans))
            key_events[key] = event
            if self.key_count > MAX_ITEMS:
                self.check_key_counts(event, len(key_events))
            mapping[key] = self.read_value(next(self.events), depth)
        return mapping

    def read_sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        for event in self.events:
            if type(event) is SequenceEndEvent:
                break
            if len(items) == MAX_ITEMS:
                self.raise_error("collection_limit", f"a list has over {MAX_ITEMS:,} items", event)
            items.append(self.read_value(event, depth))
        self.item_count += len(items)
        return items

    def check_key_counts(self, event: Any, mapping_key_count: int) -> None:
        if mapping_key_count > MAX_ITEMS:
            self.raise_error("collection_limit", f"a mapping has over {MAX_ITEMS:,} keys", event)
        if self.key_count > MAX_KEYS:
            self.raise_error("key_limit", f"the file has over {MAX_KEYS:,} keys", event)

    def check_tag(self, event: Any, value: Any) -> None:
        is_standard = event.tag.startswith(_STANDARD_TAG_PREFIX)
        name = event.tag.removeprefix(_STANDARD_TAG_PREFIX) if is_standard else ""
        if event.tag == "!" or type(value) in _CORE_TAG_TYPES.get(name, ()):
            return
        hint = "remove the tag; enclose a string that starts with `!` in quotes"
        if name in _FORBIDDEN_TAGS:
            self.raise_error("tag_forbidden", f"the tag `!!{name}` is not allowed", event, hint)
        problem = "does not match its value" if name in _CORE_TAG_TYPES else "is unknown"
        self.raise_error("yaml_warning", f"this YAML tag {problem}", event, hint)

    def reject_node(self, event: Any) -> NoReturn:
        """Raise the error for an alias, an anchor or a node deeper than `MAX_DEPTH`."""
        if type(event) is AliasEvent:
            message = "YAML aliases (`*name`) are not allowed"
            hint = "inline the value; enclose a string that starts with `*` in quotes"
            self.raise_error("alias_forbidden", message, event, hint)
        if event.anchor:
            message = "YAML anchors (`&name`) are not allowed, nor are aliases and merge keys"
            hint = "remove it, and inline the value wherever `*name` refers to it"
            self.raise_error("anchor_forbidden", message, event, hint)
        message = f"the nesting depth exceeds {MAX_DEPTH}, where each mapping counts as 2 levels"
        self.raise_error("depth_limit", message, event)

    def reject_key(self, event: Any, key: Any) -> NoReturn:
        """Raise the error for a merge key, or for a `key` that is not a string."""
        if key == "<<":
            hint = "remove `<<`, and write its entries directly in this mapping"
            message = "YAML merge keys (`<<`) are not allowed"
            self.raise_error("merge_key_forbidden", message, event, hint)
        if type(event) is ScalarEvent:
            hint = "enclose it in quotes"
        else:
            hint = "enclose a string that starts with `{` or `[` in quotes"
        self.raise_error("non_string_key", "a key must be a string", event, hint)

    def raise_error(self, code: str, message: str, event: Any, hint: str = "") -> NoReturn:
        raise ParseError(build_error(code, message, self.locate_event(event), help=hint))

    def locate_event(self, event: Any) -> Location:
        return locate_span(self.document, event.start_mark.index, event.end_mark.index)
