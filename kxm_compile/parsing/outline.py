"""The outline of a document: a tree of the spans of its keys and values, for both syntaxes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kxm_compile.diagnostics.document import Span


class OutlineEntry:
    """The span of a value, and of its key if it has one. Children are parsed on demand."""

    __slots__ = ("_parsed_children", "_pending_children", "is_flow", "key", "value")

    def __init__(
        self,
        key: Span | None,
        value: Span,
        is_flow: bool = False,
        children: Iterable[tuple[str | int, OutlineEntry]] = (),
    ) -> None:
        self.key = key
        self.value = value
        """The value including its quotes or brackets. It is empty for an omitted YAML value."""
        self.is_flow = is_flow
        """Whether the value is a collection in brackets."""
        self._pending_children: Iterator[tuple[str | int, OutlineEntry]] = iter(children)
        self._parsed_children: dict[str | int, OutlineEntry] = {}

    def get_child(self, key: str | int) -> OutlineEntry | None:
        """Return the child with the key or index `key`, or None. Later children stay unparsed."""
        if key not in self._parsed_children:
            for child_key, child in self._pending_children:
                self._parsed_children[child_key] = child
                if child_key == key:
                    break
        return self._parsed_children.get(key)

    def get_first_child(self) -> OutlineEntry | None:
        """Return the first child, or None for a scalar or an empty collection."""
        if not self._parsed_children:
            for child_key, child in self._pending_children:
                self._parsed_children[child_key] = child
                break
        return next(iter(self._parsed_children.values()), None)

    def get_children(self) -> dict[str | int, OutlineEntry]:
        """Return all children by key or index, in source order."""
        self._parsed_children.update(self._pending_children)
        return self._parsed_children
