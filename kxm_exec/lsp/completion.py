"""Completes keys and values, also in a file that does not parse."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from lsprotocol import types

from kxm_compile.catalog import load_rules
from kxm_compile.diagnostics.document import KeyPath, Span
from kxm_compile.editing.trivia import get_line_prefix
from kxm_compile.lint.rules.settings import IGNORED_FIELDS_BY_KIND
from kxm_compile.lowering.runtime import list_outcomes
from kxm_compile.model.project import PROJECT_FILE
from kxm_exec.lsp import symbols
from kxm_exec.lsp.files import SourceFile, find_owning_root, read_source_file
from kxm_exec.lsp.positions import LineIndex
from kxm_exec.lsp.scanner import Token, scan_tokens
from kxm_exec.lsp.schema_fields import SchemaField

_CURSOR = "\0"
"""Inserted at the cursor, so that an empty key or value is a token too."""
_WORD_SEPARATOR = re.compile(r"""[\s:,"']""")
_TRACE_OUTCOME = re.compile(r"([^\s:,]+):[^\s:,]*$")
_BLOCK_PREFIX = re.compile(r"[\s-]*")
_HUB_OUTCOMES = ("passed", "failed", "warning")
_Kind = types.CompletionItemKind


class _Candidate(NamedTuple):
    label: str
    kind: types.CompletionItemKind
    documentation: str = ""
    is_string: bool = True


def list_completions(
    file: SourceFile, offset: int, line_index: LineIndex
) -> list[types.CompletionItem]:
    """Return the completions at `offset` in `file`."""
    text = file.text[:offset] + _CURSOR + file.text[offset:]
    file = file._replace(text=text, tokens=scan_tokens(text))
    cursor_tokens = (token for token in file.tokens if token.span.start <= offset < token.span.end)
    token = next(cursor_tokens, None)
    if token is None:
        return []
    prefix, suffix = text[token.span.start : offset], text[offset + 1 : token.span.end]
    start = offset - len(_WORD_SEPARATOR.split(prefix)[-1])
    end = offset + len(_WORD_SEPARATOR.split(suffix)[0])
    edit_range = line_index.get_range(Span(start, end))
    is_quoted = text.endswith(('"', "'"), 0, token.span.start)
    has_colon = text[token.span.end :].lstrip(" ").startswith(":")
    items = []
    for candidate in _iter_candidates(file, token, prefix):
        new_text = candidate.label
        if file.schema_name == "hub" and candidate.is_string and not is_quoted:
            new_text = json.dumps(new_text, ensure_ascii=False)
        if candidate.kind == _Kind.Property and not (is_quoted or has_colon):
            new_text += ": "
        item = types.CompletionItem(
            candidate.label,
            kind=candidate.kind,
            documentation=candidate.documentation or None,
            text_edit=types.TextEdit(edit_range, new_text),
        )
        items.append(item)
    return items


def _iter_candidates(file: SourceFile, token: Token, prefix: str) -> Iterator[_Candidate]:
    if token.is_key:
        # `kind:` is a finished key, and its value starts only after a space.
        if not prefix.endswith(":"):
            yield from _iter_keys(file, token.key_path[:-1])
        return
    # In block YAML, the first word of an item or of an indented line can start a mapping.
    line_prefix = get_line_prefix(file.text, token.span.start)
    if file.schema_name != "hub" and _BLOCK_PREFIX.fullmatch(line_prefix):
        if prefix.endswith(":"):
            return
        keys = list(_iter_keys(file, token.key_path))
        if keys:
            yield from keys
            return
    yield from _iter_values(file, token.key_path, prefix)


def _iter_keys(file: SourceFile, key_path: KeyPath) -> Iterator[_Candidate]:
    existing_keys = _list_existing_keys(file, key_path)
    name = symbols.format_key_path(key_path)
    keys = SchemaField(file.schema_name, key_path).list_keys()
    if name in ("steps/#/on", "#/stages/#/on"):
        keys = _list_step_outcomes(file, key_path[:-1])
    elif name == "steps/#" and (kind := file.get_value((*key_path, "kind"))):
        unusable_keys = IGNORED_FIELDS_BY_KIND.get(kind, ())
        if kind != "gate":
            unusable_keys += ("expect",)
        keys = [key for key in keys if key not in unusable_keys]
    elif name in ("steps/#/repositories", "repositories"):
        keys += _list_repository_ids(file)
    for key in keys:
        if key not in existing_keys:
            documentation = SchemaField(file.schema_name, (*key_path, key)).format_documentation()
            yield _Candidate(key, _Kind.Property, documentation)


def _iter_values(file: SourceFile, key_path: KeyPath, prefix: str) -> Iterator[_Candidate]:
    kind = symbols.get_reference_kind(file.schema_name, key_path)
    if file.schema_name == "lint" and key_path[-1:] == ("code",):
        for rule in load_rules().values():
            if rule.severity != "error":
                yield _Candidate(rule.code, _Kind.EnumMember, rule.summary)
        return
    if kind is None:
        for value in SchemaField(file.schema_name, key_path).list_values():
            is_string = isinstance(value, str)
            label = value if is_string else json.dumps(value)
            yield _Candidate(label, _Kind.EnumMember, is_string=is_string)
        return
    scope = symbols.find_scope(file, kind, key_path)
    trace_entry = _TRACE_OUTCOME.search(prefix[-256:])
    if key_path[-1] == "trace" and trace_entry:
        names = _list_trace_outcomes(symbols.Symbol("step", trace_entry[1], scope))
    else:
        names = symbols.list_defined_names(kind, scope)
    # In a Runtime workflow, `$terminal` needs the mapping form of a transition.
    if "on" in key_path and (file.schema_name == "hub" or key_path[-1] == "target"):
        names.append("$terminal")
    for name in dict.fromkeys(names):
        yield _Candidate(name, _Kind.Reference)


def _list_existing_keys(file: SourceFile, key_path: KeyPath) -> list[str]:
    keys = (token for token in file.tokens if token.is_key and _CURSOR not in token.text)
    return [token.text for token in keys if token.key_path[:-1] == key_path]


def _list_repository_ids(file: SourceFile) -> list[str]:
    root = find_owning_root(file.path)
    project_file = read_source_file(root / PROJECT_FILE) if root else None
    return [
        token.text
        for token in (project_file.tokens if project_file else ())
        if symbols.format_key_path(token.key_path) == "repositories/#/id" and not token.is_key
    ]


def _list_step_outcomes(file: SourceFile, step_path: KeyPath) -> list[str]:
    declared_outcomes = _list_existing_keys(file, (*step_path, "on"))
    if file.schema_name == "hub":
        return [*_HUB_OUTCOMES, *declared_outcomes]
    step = {key: file.get_value((*step_path, key)) for key in ("kind", "expect")}
    if step["kind"] == "approval":
        declared_outcomes.append("rejected")
    return list(list_outcomes(step | {"on": declared_outcomes}))


def _list_trace_outcomes(step: symbols.Symbol) -> list[str]:
    file = read_source_file(step.scope.path)
    definitions = symbols.find_definitions(step)
    if not (file and definitions):
        return []
    step_depth = 3 if file.schema_name == "hub" else 2
    return _list_step_outcomes(file, definitions[0].key_path[:step_depth])
