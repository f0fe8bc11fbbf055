"""Escapes text that a terminal or a CI runner would interpret as a command."""

from __future__ import annotations

import re

# Control characters, bidirectional formatting characters, surrogates and noncharacters.
_UNSAFE_CHARS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
# GitHub reads `::name::` at the start of a line, after any whitespace. `::: ` starts an excerpt.
_LINE_COMMAND = r"(?m)((?:^|\r)(?! *::: )[^\w!-~\r\n]*):(?=:)"
# These apply anywhere in a line: `##[` (GitHub, Azure), `##vso[`, `##teamcity[`, and the section
# markers of GitLab and Travis.
_INLINE_COMMAND = r"(?i)(?<=#)#(?=[a-z]*\[)|(?<=section)_(?=(?:start|end):)|(?<=travis)_(?=\w{4}:)"


def escape_ci_commands(text: str) -> str:
    """Return `text` with one character of each CI runner command written as `\\uXXXX`.

    This is a valid JSON escape, so a JSON document keeps its value.
    """
    if "::" in text:
        text = re.sub(_LINE_COMMAND, r"\1\\u003a", text)
    if "##" in text or "section_" in text or "travis_" in text:
        text = re.sub(_INLINE_COMMAND, lambda match: f"\\u{ord(match[0]):04x}", text)
    return text


def escape_unprintable(text: str) -> str:
    """Return `text` with control and bidirectional characters escaped. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE_CHARS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def escape_controls(text: str) -> str:
    """Return `text` with terminal controls and CI commands escaped. Newlines and tabs stay."""
    return escape_ci_commands(escape_unprintable(text))


def escape_line(text: str) -> str:
    """Return `escape_controls(text)` as a single line, so that it cannot forge a line of output."""
    return escape_controls(text).replace("\n", "\\n").expandtabs(4)
