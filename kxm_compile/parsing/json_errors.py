"""Diagnoses JSON syntax errors. Messages never quote the text, which can contain secrets."""

from __future__ import annotations

import re
from json import JSONDecodeError

from kxm_compile.base.constants import FILE_VARIABLE
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.errors import detect_foreign_marker, locate_span

_YAML_START = re.compile(r"\s*(?:#.*\n\s*)*+(?:---|-\s|[\w-]+:\s)")
_FILE_NAME = re.compile(r'[^\[{"\n]{1,1024}\.json')
_UNQUOTED_KEY = re.compile(r"[A-Za-z_$][\w$]*\s*:")

# Maps a prefix of the `json` module's message to a cause and a hint.
_CAUSES = {
    "Expecting ','": ("a `,` or a closing bracket is missing before this", ""),
    "Expecting ':'": ("a `:` is missing after the key", ""),
    "Expecting property": ("expected a key in double quotes", ""),
    "Expecting value": ("expected a value", "put strings in double quotes"),
    "Extra data": ("extra data after the JSON value", "put all definitions in one array"),
    "Unterminated": ("unterminated string", 'add the closing `"`'),
    "Invalid control": (
        "a string cannot contain a line break, tab or other control character",
        'write `\\n` or `\\t`, or add the closing `"`',
    ),
    "Invalid \\": ("this `\\` starts an invalid escape sequence", "write `\\\\` for a backslash"),
}


def build_json_syntax_error(document: Document, error: JSONDecodeError) -> Finding:
    """Return an `invalid_json` finding that names the most likely cause of `error`."""
    offset, cause, hint = _diagnose_error(document.text, error)
    location = locate_span(document, offset, offset + 1)
    return build_error("invalid_json", f"Unexpected token: {cause}", location, help=hint)


def _diagnose_error(text: str, error: JSONDecodeError) -> tuple[int, str, str]:
    """Return the offset, cause and hint for `error`."""
    offset = error.pos
    if error.msg.startswith(("Unterminated", "Invalid")):
        return offset, *_translate_message(error.msg)
    character, preceding_text = text[offset : offset + 1], text[:offset].rstrip()
    previous_offset = len(preceding_text) - 1
    if _YAML_START.match(text):
        cause = "this looks like YAML, but a hub file must be a JSON array"
        return offset, cause, "save a Runtime workflow as a `.yaml` file, and run it with `kxm run`"
    if _FILE_NAME.fullmatch(text):
        return 0, "this is a file path, not JSON", f"set {FILE_VARIABLE} to the path"
    if not character:
        return previous_offset, "unexpected end of input", "close every `[` and `{`"
    # Python 3.13 reports the offset of a trailing comma; earlier versions report the next token.
    if "trailing comma" in error.msg:
        return offset, "JSON does not allow a trailing comma", "remove it"
    if character in "]}" and preceding_text.endswith(","):
        return previous_offset, "JSON does not allow a trailing comma", "remove it"
    if text.startswith(("//", "/*", "#"), offset):
        return offset, "JSON does not allow comments", "remove the comment"
    if marker := detect_foreign_marker(text):
        return marker
    if character in "'\u2018\u2019\u201c\u201d":
        kind = "single" if character == "'" else "curly"
        return offset, f"JSON does not allow {kind} quotes", 'use straight double quotes (`"`)'
    if error.msg.startswith("Expecting property") and _UNQUOTED_KEY.match(text, offset):
        return offset, "this key has no quotes", "enclose it in double quotes"
    if not character.isprintable():
        return offset, f"invalid non-printable character U+{ord(character):04X}", "remove it"
    return offset, *_translate_message(error.msg)


def _translate_message(message: str) -> tuple[str, str]:
    for prefix, cause_and_hint in _CAUSES.items():
        if message.startswith(prefix):
            return cause_and_hint
    return message, ""
