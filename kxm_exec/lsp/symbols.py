"""Finds where steps, gates, agents, roles, routes and workflows are defined and referenced."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base import source_files
from kxm_compile.base.paths import find_project_root, make_absolute
from kxm_compile.diagnostics.document import KeyPath, Span
from kxm_compile.lint.suppressions.ignore_file import IGNORE_FILE, find_ignore_root
from kxm_compile.pipeline.discovery import DEFINITION_SUFFIXES
from kxm_compile.pipeline.file_walk import walk_files
from kxm_exec.lsp.files import (
    SourceFile,
    find_owning_root,
    list_project_files,
    list_yaml_files,
    read_source_file,
    read_text,
)
from kxm_exec.lsp.scanner import Token

KIND_DIRECTORIES = {"agent": "agents", "role": "roles", "route": "models", "workflow": "workflows"}
"""The kinds of symbol whose name is a file name, with their directories in `.kxm`."""

_FILE_KINDS = {"agent": "agent", "role": "role", "model": "route", "workflow": "workflow"}
_STEP_REFERENCES = r"(planHash|reproOracle)/stageId|requirePlanHash/#|\w+/#/on/[^/]+(/target)?"
# By schema and kind, patterns for key paths joined with `/`, in which an index is `#`.
_REFERENCES = {
    "workflow": {
        "step": _STEP_REFERENCES,
        "agent": r"coordinator|steps/#/(agent|.*/(allowed|eligible)Agents/#)",
        "gate": r"steps/#/gate",
        "route": r"steps/#/model/profile",
    },
    "hub": {"step": rf"#/({_STEP_REFERENCES})"},
    "agent": {"role": r"role"},
    "role": {"route": r"roster/#/route", "role": r"id|extends"},
    "model": {"route": r"id|fallbacks/#/profile"},
    "project": {"workflow": r"defaultWorkflow"},
    "workflow-test": {"workflow": r"workflow", "step": r"cases/#/(path/#|trace)|always/#"},
    "lint": {"step": r"ignore/#/step(/#)?"},
}
_STEP_DEFINITIONS = {"workflow": r"steps/#/(id|aliases/#)", "hub": r"#/stages/#/id"}
_TRACE_STEP = re.compile(r'(?:^|(?<=[\s,]))(?:"([^"]+)"|([^\s:*/",]+))(?=:)')
_ASSERTION_STEP = re.compile(r'(?:^|(?<=\sbefore\s)|(?<=\safter\s))\s*(?:"([^"]+)"|([^\s"]+))')


class Scope(NamedTuple):
    """The namespace of a symbol: a project's root or, for a step, its workflow."""

    path: Path
    key_path: KeyPath = ()
    """The index of the definition in a hub file."""


class Symbol(NamedTuple):
    kind: str
    name: str
    scope: Scope


class Occurrence(NamedTuple):
    symbol: Symbol
    path: Path
    span: Span
    """Empty if the file's name defines the symbol."""
    is_definition: bool
    key_path: KeyPath = ()


def format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` joined with `/`, with `#` for each index."""
    return "/".join("#" if isinstance(key, int) else key.replace("/", " ") for key in key_path)


def get_reference_kind(schema_name: str, key_path: KeyPath) -> str | None:
    """Return the kind of symbol that the value at `key_path` refers to, or None."""
    name = format_key_path(key_path)
    patterns = _REFERENCES.get(schema_name, {})
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, name)), None)


def find_scope(file: SourceFile, kind: str, key_path: KeyPath) -> Scope:
    """Return the scope of the symbol of `kind` at `key_path` in `file`."""
    if kind != "step":
        return Scope(find_project_root(file.path.parent) or file.path)
    if file.schema_name == "workflow-test":
        return _find_tested_workflow(file)
    if file.schema_name == "lint":
        name = file.get_value((*key_path[:2], "path")) or "."
        return _find_definition(make_absolute(file.path.parents[1] / name), None)
    return Scope(file.path, key_path[:1] if file.schema_name == "hub" else ())


def iter_occurrences(file: SourceFile, substring: str = "") -> Iterator[Occurrence]:
    """Yield the definitions and references in `file`, skipping the tokens without `substring`."""
    scopes: dict[tuple[str, KeyPath], Scope] = {}

    def build_symbol(kind: str, name: str, key_path: KeyPath) -> Symbol:
        scope_key = kind, key_path[: 2 if file.schema_name == "lint" else 1]
        if scope_key not in scopes:
            scopes[scope_key] = find_scope(file, kind, key_path)
        return Symbol(kind, name, scopes[scope_key])

    file_kind = _FILE_KINDS.get(file.schema_name)
    if file_kind and find_owning_root(file.path):
        yield Occurrence(build_symbol(file_kind, file.path.stem, ()), file.path, Span(0, 0), True)
    for token in file.tokens:
        if substring not in token.text:
            continue
        kind = _get_definition_kind(file.schema_name, token)
        is_definition = kind is not None
        if not (kind or token.is_key):
            kind = get_reference_kind(file.schema_name, token.key_path)
        if kind:
            for name, span in _iter_names(file.schema_name, token):
                symbol = build_symbol(kind, name, token.key_path)
                yield Occurrence(symbol, file.path, span, is_definition, token.key_path)


def find_occurrence(file: SourceFile, offset: int) -> Occurrence | None:
    """Return the occurrence at `offset` in `file`, or None."""
    for occurrence in iter_occurrences(file):
        if occurrence.key_path and occurrence.span.start <= offset <= occurrence.span.end:
            return occurrence
    return None


def list_defined_names(kind: str, scope: Scope) -> list[str]:
    """Return the ids, without aliases, of the symbols of `kind` in `scope`."""
    if kind in KIND_DIRECTORIES:
        return [path.stem for path in _list_defining_files(kind, scope)]
    return [
        occurrence.symbol.name
        for file in filter(None, map(read_source_file, _list_defining_files(kind, scope)))
        for occurrence in iter_occurrences(file)
        if occurrence.is_definition
        and (occurrence.symbol.kind, occurrence.symbol.scope) == (kind, scope)
        and "aliases" not in occurrence.key_path[-2:-1]
    ]


def find_definitions(symbol: Symbol) -> list[Occurrence]:
    """Return the definitions of `symbol`."""
    occurrences = _search_files(symbol, _list_defining_files(symbol.kind, symbol.scope))
    return [occurrence for occurrence in occurrences if occurrence.is_definition]


def find_occurrences(symbol: Symbol, open_paths: list[Path]) -> list[Occurrence]:
    """Return the definitions of `symbol` and its references, in `open_paths` and on disk."""
    scope_path = symbol.scope.path
    if symbol.kind != "step":
        return _search_files(symbol, list_project_files(scope_path))
    root = find_ignore_root(scope_path.parent)
    test_paths = map(Path, walk_files(root, (".yaml", ".yml"), _is_test_file))
    paths = [scope_path, root / IGNORE_FILE, *test_paths, *open_paths]
    return _search_files(symbol, list(dict.fromkeys(paths)))


def _is_test_file(path: str) -> bool:
    return "kxm.workflow-test." in read_text(Path(path))


def _search_files(symbol: Symbol, paths: list[Path]) -> list[Occurrence]:
    candidates = [
        path for path in paths if path.stem == symbol.name or symbol.name in read_text(path)
    ]
    return [
        occurrence
        for file in filter(None, map(read_source_file, candidates))
        for occurrence in iter_occurrences(file, symbol.name)
        if occurrence.symbol == symbol
    ]


def _list_defining_files(kind: str, scope: Scope) -> list[Path]:
    if kind == "step":
        return [scope.path]
    if kind == "gate":
        return [scope.path / ".kxm" / "gates.yaml"]
    return list_yaml_files(scope.path / ".kxm" / KIND_DIRECTORIES[kind])


def _get_definition_kind(schema_name: str, token: Token) -> str | None:
    if token.is_key:
        is_gate = schema_name == "gates" and token.key_path[:-1] == ("gates",)
        return "gate" if is_gate else None
    name = format_key_path(token.key_path)
    if name == "aliases/#":
        return _FILE_KINDS.get(schema_name)
    pattern = _STEP_DEFINITIONS.get(schema_name)
    return "step" if pattern and re.fullmatch(pattern, name) else None


def _iter_names(schema_name: str, token: Token) -> Iterator[tuple[str, Span]]:
    """Yield the names in `token`. A trace or an assertion can contain several."""
    patterns = {"cases/#/trace": _TRACE_STEP, "always/#": _ASSERTION_STEP}
    pattern = patterns.get(format_key_path(token.key_path))
    if schema_name == "workflow-test" and pattern:
        for match in pattern.finditer(token.text):
            start, end = match.span(1 if match[1] else 2)
            yield token.text[start:end], Span(token.span.start + start, token.span.start + end)
    elif token.text and token.text != "$terminal":
        yield token.text, token.span


def _find_tested_workflow(file: SourceFile) -> Scope:
    name = file.get_value(("workflow",)) or ""
    root = find_project_root(file.path.parent)
    if root and "/" not in name and not name.lower().endswith(DEFINITION_SUFFIXES):
        path = root / ".kxm" / "workflows" / f"{name}.yaml"
        if source_files.is_file(path):
            return Scope(path)
        aliases = find_definitions(Symbol("workflow", name, Scope(root)))
        return Scope(aliases[0].path if aliases else path)
    return _find_definition(make_absolute(file.path.parent / name), file.get_value(("id",)))


def _find_definition(path: Path, definition_id: str | None) -> Scope:
    """Return the scope of the workflow at `path`. In a hub file, the default is the first."""
    file = read_source_file(path)
    if not file or file.schema_name != "hub":
        return Scope(path)
    for token in file.tokens:
        if token.key_path[1:] == ("id",) and not token.is_key and token.text == definition_id:
            return Scope(path, token.key_path[:1])
    return Scope(path, (0,))
