"""Translates libyaml's errors into findings that name the likely cause and a fix."""

from __future__ import annotations

import re

from yaml import MarkedYAMLError, YAMLError
from yaml.reader import ReaderError

from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.errors import detect_foreign_marker, locate_span

_QUOTE_HINT = "enclose the string in quotes"
_INDENT_HINT = "indent it like its sibling entries"
_UNTERMINATED_STRING = ("unterminated quoted string", "add the closing quote")
_INVALID_ESCAPE = (
    "this `\\` starts an invalid escape sequence",
    "write `\\\\`, or use single quotes",
)

# Maps a substring of libyaml's message to a message and a hint.
_CAUSES = {
    "mapping values are not allowed": (
        "a `:` cannot start a mapping here",
        f"if it is part of a string, {_QUOTE_HINT}; if it ends a key, {_INDENT_HINT}",
    ),
    "block sequence entries are not allowed": (
        "a list cannot start here",
        f"start it on a new line, or {_QUOTE_HINT}",
    ),
    "expected key": (
        "this does not continue the preceding mapping",
        f"{_INDENT_HINT}, or {_QUOTE_HINT}",
    ),
    "expected '-' indicator": ("this does not continue the preceding list", _INDENT_HINT),
    "expected ',' or '}'": ("a `,` or `}` is missing before this", ""),
    "expected ',' or ']'": ("a `,` or `]` is missing before this", ""),
    "expected node content": ("a value is missing here", ""),
    "expected <document start>": ("this is outside the file's top-level mapping", _INDENT_HINT),
    "cannot start any token": ("an unquoted string cannot start with this character", _QUOTE_HINT),
    "expected alphabetic or numeric": (
        "an unquoted string cannot start with `*` or `&`",
        _QUOTE_HINT,
    ),
    "expected comment or line break": (
        "text cannot follow `|` or `>` on the same line",
        f"start it on the next line, or {_QUOTE_HINT}",
    ),
    "unknown escape": _INVALID_ESCAPE,
    "expected hexdecimal": _INVALID_ESCAPE,
    "invalid Unicode character escape": (
        "this escape sequence is not a valid code point",
        "write the character itself",
    ),
}
# libyaml detects these late, so they are reported at the start of the enclosing construct.
_CONTEXT_CAUSES = {
    "expected ':'": ("this line is not `key: value`", "write `: ` after the key, with the space"),
    "unexpected end of stream": _UNTERMINATED_STRING,
    "unexpected document indicator": _UNTERMINATED_STRING,
}
# Text pasted from web pages and word processors has these where YAML requires an ASCII space.
_NO_BREAK_SPACE = re.compile(r"(?:^ *-?|:)\xa0", re.MULTILINE)
_COMMENTED_BRACKET = re.compile(r"(?<= )#[^\r\n#\[{\"']*[\]}](?= *\r?$)", re.MULTILINE)
_LOOKBEHIND_CHARACTERS = 200


def build_yaml_syntax_error(document: Document, error: YAMLError) -> Finding:
    """Return a finding that names the most likely cause of `error`."""
    text = document.text

    def build_finding(
        offset: int, message: str, hint: str = "", bracket_offset: int | None = None
    ) -> Finding:
        related = []
        if bracket_offset is not None:
            related.append(locate_span(document, bracket_offset, bracket_offset + 1, "opened here"))
        location = locate_span(document, offset, offset + 1)
        return build_error("invalid_yaml", message, location, help=hint, related=tuple(related))

    if isinstance(error, ReaderError):
        offset = text.index(chr(error.character))
        message = f"the control character U+{error.character:04X} is not allowed"
        hint = "remove it, or write it as an escape in double quotes"
        return build_finding(offset, message, hint)
    assert isinstance(error, MarkedYAMLError) and error.problem_mark
    problem, offset = str(error.problem), error.problem_mark.index
    context_offset = error.context_mark.index if error.context_mark else offset
    bracket_offset = context_offset if "expected ','" in problem else None
    if marker := detect_foreign_marker(text):
        return build_finding(*marker)
    if space := _NO_BREAK_SPACE.search(text, max(offset - _LOOKBEHIND_CHARACTERS, 0), offset + 2):
        return build_finding(space.end() - 1, "this is a no-break space", "use an ASCII space")
    if text[offset : offset + 1] == "\t":
        return build_finding(offset, "YAML cannot be indented with tabs", "use spaces instead")
    if "nesting depth" in problem:
        location = locate_span(document, offset, offset + 1)
        return build_error("depth_limit", "the nesting depth exceeds the limit", location)
    if "directive" in problem or "incompatible YAML" in problem:
        location = locate_span(document, context_offset, offset)
        return build_error("yaml_warning", "unknown YAML directive", location, help="remove it")
    if bracket_offset is not None:
        comment = _COMMENTED_BRACKET.search(text, bracket_offset, offset)
        if comment:
            message = "this `#` starts a comment, which includes the closing bracket"
            return build_finding(comment.start(), message, _QUOTE_HINT, bracket_offset)
    for substring, (message, hint) in _CONTEXT_CAUSES.items():
        if substring in problem:
            return build_finding(context_offset, message, hint)
    for substring, (message, hint) in _CAUSES.items():
        if substring in problem:
            return build_finding(offset, message, hint, bracket_offset)
    return build_finding(offset, problem, bracket_offset=bracket_offset)
