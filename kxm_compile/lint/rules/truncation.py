"""Reports unquoted YAML text that a `#` truncates, as in `Fix issue #42`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kxm_compile.diagnostics.document import Document, KeyPath, Location, Span
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_warning
from kxm_compile.editing.trivia import get_entry_start, get_line_prefix
from kxm_compile.parsing.errors import quote_name
from kxm_compile.parsing.positions import find_entry

_TEXT_FIELDS = frozenset(
    ("instructions", "description", "purpose", "name", "reason", "classification", "paths")
) | {"argv", "readArgv", "writeArgv", "hubArgv", "conversation"}

# What follows a scalar: a comment on the same line, or `#42` wrapped to the next line.
_COMMENT = re.compile(r"(?<=\S)([ \t]++|[ \t]*+\r?\n[ \t]++(?=#\d))(#[^\r\n]*)")
_MAX_WORD_LENGTH = 40
_MAX_CANDIDATES = 50
_MARKER = r"#+(?:\s|$)|#(?:TODO|FIXME|NOTE|XXX|HACK|noqa|yamllint|kxm:|[-=]{2})"
_INCOMPLETE_PHRASE = (
    r"(?i)(?:^|\s)(?:the|an?|with|without|by|of|and|or|as|use|using|starts?|leading)$"
)
_NUMBERED_NOUN = r"(?i)\b(?:issue|ticket|bug|pr|request|number|item|fix(?:es)?|closes?|see)$"
_TRAILING_COMMENT = r"\s\s+#\s|\s+#\s*kxm:"


def check_document(document: Document) -> Iterator[Finding]:
    """Yield a warning for each text field whose comment looks like part of its value."""
    text = document.text
    if document.syntax != "yaml" or "#" not in text:
        return
    comments = _index_comments(text)
    for path, value in _iterate_text_values(document.data, ()) if comments else ():
        # Locating a value parses the file again, so a text search comes first.
        candidates = comments.get(_get_last_word(value), ())
        is_ambiguous = len(candidates) > _MAX_CANDIDATES
        if is_ambiguous or any(_is_continuation(value, comment) for comment in candidates):
            yield from _check_value(document, path, value)


def _iterate_text_values(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iterate_text_values(child, (*path, key))
    elif isinstance(value, str) and value.strip():
        fields = path if isinstance(path[-1], int) else path[-1:]
        if not _TEXT_FIELDS.isdisjoint(fields):
            yield path, value


def _index_comments(text: str) -> dict[str, list[re.Match[str]]]:
    """Return each possible comment that follows text, by the word before it."""
    comments = defaultdict(list)
    for comment in _COMMENT.finditer(text):
        preceding_text = text[max(0, comment.start() - _MAX_WORD_LENGTH) : comment.start()]
        comments[_get_last_word(preceding_text)].append(comment)
    return comments


def _get_last_word(text: str) -> str:
    return re.split(r"[\s\[{,]", text[-_MAX_WORD_LENGTH:])[-1]


def _is_continuation(value: str, comment: re.Match[str]) -> bool:
    """Return whether `comment` looks like the rest of `value`, and not an intended comment."""
    gap, body = comment.groups()
    if body[1:2].isdigit():
        return True
    if gap != " ":
        return False
    if not re.match(_MARKER, body):
        return True
    if re.match(r"# \d", body) and re.search(_NUMBERED_NOUN, value):
        return True
    has_open_quote = any(value.count(quote) % 2 and quote in body for quote in '"`')
    has_open_apostrophe = re.search(r"\s'[^']*$", value) and "'" in body
    has_open_bracket = value.count("(") > value.count(")") and ")" in body
    is_incomplete = " " in value and re.search(_INCOMPLETE_PHRASE, value)
    return bool(has_open_quote or has_open_apostrophe or has_open_bracket or is_incomplete)


def _check_value(document: Document, path: KeyPath, value: str) -> Iterator[Finding]:
    entry, text = find_entry(document, path), document.text
    if entry is None or text[entry.value.start] in "\"'|>":
        return
    comment = _COMMENT.match(text, entry.value.end)
    if comment is None or not _is_continuation(value, comment):
        return
    if "\n" in comment[1] and len(get_line_prefix(text, comment.start(2))) <= len(
        get_line_prefix(text, get_entry_start(entry))
    ):
        return  # It is not indented as a continuation line.
    truncated_text = re.split(_TRAILING_COMMENT, comment[2])[0].rstrip()
    truncated_span = Span(comment.start(2), comment.start(2) + len(truncated_text))
    value_location = Location(document, path, span=Span(entry.value.start, truncated_span.end))
    separator = " " if "\n" in comment[1] else comment[1]
    field = next(key for key in reversed(path) if isinstance(key, str))
    yield build_warning(
        "text_truncated",
        f"`#` starts a comment, so `{field}` loses {quote_name(truncated_text)}",
        Location(document, path, span=truncated_span),
        help="enclose the entire text in quotes; for a comment, write two spaces, `#` and a space",
        step=document.get(*path[:2], "id") if path[0] == "steps" else None,
        fix=Fix((Edit(value_location, value + separator + truncated_text),), safe=False),
    )
