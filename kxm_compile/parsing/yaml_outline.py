"""Builds the outline of valid YAML text."""

from __future__ import annotations

from collections.abc import Iterator

from yaml import MappingStartEvent, ScalarEvent, SequenceStartEvent

from kxm_compile.diagnostics.document import Span
from kxm_compile.parsing.outline import OutlineEntry
from kxm_compile.parsing.yaml_events import get_event_span, list_events


def build_yaml_outline(text: str) -> OutlineEntry:
    """Return the root entry of `text`, which must be valid YAML. Children are built on demand."""
    return _EventIndex(text).build_entry(0, None)


class _EventIndex:
    """A document's events, with the index of the end event of each collection.

    This is a class because mutually recursive closures would form a reference cycle, which retains
    every event until garbage collection.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        # Omits the start and end events of the stream and the document.
        self.events = list_events(text)[2:-2]
        self.end_index_by_start: dict[int, int] = {}
        self.flow_end_indices: set[int] = set()
        start_indices: list[int] = []
        for index, event_type in enumerate(map(type, self.events)):
            if event_type is ScalarEvent:
                continue
            if event_type is MappingStartEvent or event_type is SequenceStartEvent:
                start_indices.append(index)
                continue
            start_index = start_indices.pop()
            self.end_index_by_start[start_index] = index
            if self.events[start_index].flow_style:
                self.flow_end_indices.add(index)

    def build_entry(self, index: int, key: Span | None) -> OutlineEntry:
        event = self.events[index]
        end_index = self.end_index_by_start.get(index, index)
        span = Span(event.start_mark.index, self._find_end_offset(end_index))
        if end_index == index:
            return OutlineEntry(key, span)
        return OutlineEntry(key, span, bool(event.flow_style), self._iter_children(index))

    def _find_end_offset(self, index: int) -> int:
        # A block collection ends where its last value ends.
        while not (type(self.events[index]) is ScalarEvent or index in self.flow_end_indices):
            index -= 1
        start: int = self.events[index].start_mark.index
        # A block scalar's event includes the blank lines after it.
        return start + len(self.text[start : self.events[index].end_mark.index].rstrip(" \t\r\n"))

    def _iter_children(self, parent_index: int) -> Iterator[tuple[str | int, OutlineEntry]]:
        is_mapping = type(self.events[parent_index]) is MappingStartEvent
        event_index, item_index = parent_index + 1, 0
        while event_index < self.end_index_by_start[parent_index]:
            if is_mapping:
                key_event = self.events[event_index]
                event_index += 1
                yield key_event.value, self.build_entry(event_index, get_event_span(key_event))
            else:
                yield item_index, self.build_entry(event_index, None)
            event_index = self.end_index_by_start.get(event_index, event_index) + 1
            item_index += 1
