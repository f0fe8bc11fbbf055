"""Reports keys that a schema does not define, and suggests replacements."""

from __future__ import annotations

from collections.abc import Collection

from kxm_compile.base.formatting import find_closest_match, format_list
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.errors import quote_name
from kxm_compile.schema_validation.subjects import describe_subject, find_step_id

MisspelledPaths = set[KeyPath]
"""The paths of keys that are absent only because they are misspelled."""

_KEY_SYNONYMS = {
    "prompt": "instructions",
    "name": "id",
    "type": "kind",
    "retries": "maxAttempts",
    "status": "terminalStatus",
    "to": "target",
    "next": "on",
    "transitions": "on",
    "stages": "steps",
}
"""Keys of other workflow formats, which fuzzy matching cannot map to the KXM key."""


def suggest_key(document: Document, key_path: KeyPath, known_keys: Collection[str]) -> str | None:
    """Return the absent key that is the best match for the unknown key at `key_path`, or None."""
    key = str(key_path[-1]).partition(":")[0]
    absent_keys = _list_absent_keys(document, key_path[:-1], known_keys)
    # Upstream allows extra fields in a hub file, where a synonym is therefore not a mistake.
    if document.syntax == "yaml" and _KEY_SYNONYMS.get(key) in absent_keys:
        return _KEY_SYNONYMS[key]
    return find_closest_match(key, absent_keys)


def build_unknown_key_error(
    document: Document, key_path: KeyPath, known_keys: Collection[str], suggestion: str | None
) -> Finding:
    """Return the error for the unknown key at `key_path`."""
    key = str(key_path[-1])
    if document.syntax == "yaml" and ":" in key:
        hint = "insert a space after the `:`"
    elif suggestion:
        hint = f"did you mean `{suggestion}`?"
    elif absent_keys := _list_absent_keys(document, key_path[:-1], known_keys):
        hint = f"the other valid keys are {format_list(absent_keys)}"
    else:
        hint = "remove it"
    return build_error(
        "schema_additionalProperties",
        f"unknown key {quote_name(key)} in {describe_subject(document, key_path[:-1])}",
        document.locate_key(*key_path),
        help=hint,
        step=find_step_id(document, key_path),
    )


def _list_absent_keys(
    document: Document, mapping_path: KeyPath, known_keys: Collection[str]
) -> list[str]:
    mapping = document.get(*mapping_path)
    return [key for key in known_keys if key not in mapping]
