"""Adapts libyaml's YAML 1.1 event stream to YAML 1.2, for the differences that occur in practice.

Characters that libyaml would misparse are replaced one-to-one by placeholders, so that offsets are
preserved.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from yaml import YAMLError
from yaml._yaml import CParser

from kxm_compile.diagnostics.document import Span

# These occur in pasted text, and are line breaks only in YAML 1.1.
_YAML_1_1_LINE_BREAKS = "\x85\u2028\u2029"
# Tabs on a blank line or before a comment are not indentation.
_NON_INDENTING_TABS = r"(?m)^[ \t]++(?=\r?$)|^\t[ \t]*+(?=#)"
# JSON serializers write an emoji as a surrogate pair. The first branch skips escaped backslashes.
_SURROGATE_ESCAPE = r"\\\\|(\\)(?=u[dD][89a-fA-F][0-9a-fA-F]{2})"
_FIRST_UNASSIGNED_CODE_POINT = 0xD0000
_BATCH_SIZE = 512

_retained: tuple[str | None, list[Any]] = None, []


def iter_event_batches(text: str) -> Iterator[list[Any]]:
    """Yield the parser events of `text` in lists, which is faster than alternating with the caller.

    A syntax error is raised after the events before it have been yielded.
    """
    events = _iter_events(text)
    while True:
        batch: list[Any] = []
        try:
            batch.extend(islice(events, _BATCH_SIZE))
        except (YAMLError, UnicodeDecodeError):
            yield batch
            raise
        if not batch:
            return
        yield batch


def retain_events(text: str, events: Iterable[Any]) -> None:
    """Keep the `events` of `text` for `list_events`, until the next call.

    Findings are usually located right after their file is loaded, which then needs no second parse.
    """
    global _retained
    _retained = text, list(events)


def list_events(text: str) -> list[Any]:
    """Return the parser events of `text`, which must be valid YAML."""
    retained_text, events = _retained
    return events if text == retained_text else list(_iter_events(text))


def get_event_span(event: Any) -> Span:
    """Return the span of a parser event."""
    return Span(event.start_mark.index, event.end_mark.index)


def _iter_events(text: str) -> Iterator[Any]:
    if "\t" in text:
        text = re.sub(_NON_INDENTING_TABS, lambda match: " " * len(match[0]), text)
    if "\\u" in text or any(line_break in text for line_break in _YAML_1_1_LINE_BREAKS):
        return _iter_events_with_placeholders(text)
    return iter(CParser(text).get_event, None)


def _iter_events_with_placeholders(text: str) -> Iterator[Any]:
    used_characters = set(text)
    candidates = map(chr, count(_FIRST_UNASSIGNED_CODE_POINT))
    unused_characters = (character for character in candidates if character not in used_characters)
    placeholders = dict(zip(_YAML_1_1_LINE_BREAKS, unused_characters, strict=False))
    backslash_placeholder = next(unused_characters)
    originals = {placeholder: original for original, placeholder in placeholders.items()}
    restore_table = str.maketrans(originals | {backslash_placeholder: "\\"})
    text = re.sub(
        _SURROGATE_ESCAPE, lambda match: backslash_placeholder if match[1] else match[0], text
    )
    surrogate_pattern = re.compile(backslash_placeholder + "u([0-9a-fA-F]{4})")
    parser = CParser(text.translate(str.maketrans(placeholders)))
    event: Any
    for event in iter(parser.get_event, None):
        if hasattr(event, "value"):
            if event.style == '"':
                value = surrogate_pattern.sub(lambda match: chr(int(match[1], 16)), event.value)
                # The round trip joins surrogate pairs and replaces lone surrogates.
                event.value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            event.value = event.value.translate(restore_table)
        yield event
