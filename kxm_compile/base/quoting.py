"""Quotes untrusted text in a prompt, so that none of its lines can imitate a section heading.

A line break is whatever `str.splitlines` splits on: LF, CR, VT, FF, FS, GS, RS, NEL, LS and PS.
"""

import re

QUOTE_PREFIX = "> "
TRUNCATION_MARKER = "… [truncated]"

_LINE_BREAKS = re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029]+")


def has_line_break(text: str) -> bool:
    """Return whether `text` contains a line break."""
    return not text.isprintable() and _LINE_BREAKS.search(text) is not None


def quote_block(text: str) -> str:
    """Return `text` as a Markdown block quote, with LF line breaks and no trailing one."""
    return QUOTE_PREFIX + f"\n{QUOTE_PREFIX}".join(text.splitlines())


def format_field(label: str, value: str) -> str:
    """Return `label: value`, with a multi-line `value` as a block quote below the label."""
    if has_line_break(value):
        return f"{join_lines(label)}:\n{quote_block(value)}"
    return f"{join_lines(label)}: {value}"


def join_lines(text: str) -> str:
    """Return `text` with each run of line breaks replaced by one space."""
    return _LINE_BREAKS.sub(" ", text)


def truncate_text(text: str, max_length: int) -> str:
    """Return at most `max_length` code points of `text`, ending in a marker if truncated."""
    if len(text) <= max_length:
        return text
    if max_length < len(TRUNCATION_MARKER):
        return "…" if max_length > 0 else ""
    return text[: max_length - len(TRUNCATION_MARKER)] + TRUNCATION_MARKER
