"""Finds placeholders that are written in another template language's syntax."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from kxm_compile.diagnostics.document import Span

_PATH = r"[A-Za-z_][\w-]{0,80}+(?:\.[\w-]{1,80}+){0,16}"
_DOTTED_PATH = r"[a-z_]\w{0,80}+(?:\.[A-Za-z_]\w{0,80}+){1,16}"
_SYNTAXES = (
    # Without the space, `${{order.total}}` is an amount in dollars.
    rf"\$\{{\{{ +({_PATH}) *\}}\}}",
    rf"\{{\{{\{{ *({_PATH}) *\}}\}}\}}",
    rf"[$#%@]\{{ *({_PATH}) *\}}(?!\}})",
    rf"(?<![{{\w])\{{ *({_PATH}) *\}}(?!\}})",
    rf"<%[=-]? *({_PATH}) *%>",
    rf"%\(({_PATH})\)s",
    rf"\$\(({_DOTTED_PATH})\)",
    rf"\$({_DOTTED_PATH})",
    rf"%({_DOTTED_PATH})%",
    rf"\[\[ *({_DOTTED_PATH}) *\]\]",
    rf"<< *({_DOTTED_PATH}) *>>",
    # Statements and expressions, which have no equivalent.
    r"\{%[^{}%\r\n]{1,120}%\}()",
    r"<%[^<>%\r\n]{1,120}%>()",
    r"\$\{ *[a-z_]\w{0,80}[.\[?][^{}\r\n]{1,120}\}()",
)
_OPENING_CHARACTERS = frozenset("{$%<[")


class ForeignPlaceholder(NamedTuple):
    """A placeholder in another template language's syntax."""

    span: Span
    path: str
    """Empty for a statement or an expression."""


def find_foreign_placeholders(
    text: str, *, include_ambiguous: bool = False
) -> list[ForeignPlaceholder]:
    """Return the foreign placeholders in `text`, in order.

    Shell variables such as `${HOME}` are omitted. So are undotted names in single braces or in
    code, as in `/repos/{owner}`, unless `include_ambiguous` is set.
    """
    if _OPENING_CHARACTERS.isdisjoint(text):
        return []
    placeholders = []
    for match in _compile_pattern().finditer(text):
        path = match[match.lastindex or 0]
        if "." not in path:
            is_bare = bool(path) and match[0].startswith("{") and not match[0].startswith("{{")
            is_ambiguous = is_bare or is_in_code_span(text, match.start())
            if path.isupper() or (is_ambiguous and not include_ambiguous):
                continue
        placeholders.append(ForeignPlaceholder(Span(*match.span()), path))
    return placeholders


def is_in_code_span(text: str, offset: int) -> bool:
    """Return whether `offset` is inside Markdown backticks or a code fence."""
    return text.count("`", 0, offset) % 2 == 1


@cache
def _compile_pattern() -> re.Pattern[str]:
    return re.compile(rf"(?=[{{$#%@<\[])(?:{'|'.join(_SYNTAXES)})", re.ASCII)
