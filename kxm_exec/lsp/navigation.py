"""Locations, document symbols and renames."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from kxm_compile.pipeline.layout import IDENTIFIER_PATTERN
from kxm_exec.lsp import symbols
from kxm_exec.lsp.files import SourceFile, list_project_files, read_source_file
from kxm_exec.lsp.symbols import Occurrence, Symbol
from kxm_exec.lsp.workspace import Workspace

_YAML_KEYWORDS = ("true", "false", "null")
# The hub accepts any text, but these ids need no quotes in a test file or a trace.
_STAGE_ID_PATTERN = r"[A-Za-z][\w-]{0,63}"
_SYMBOL_KINDS = {"step": types.SymbolKind.Function, "gate": types.SymbolKind.Constant}


class RenameError(JsonRpcException):
    """A rename would break a file."""

    CODE = types.LSPErrorCodes.RequestFailed.value


def list_locations(workspace: Workspace, occurrences: list[Occurrence]) -> list[types.Location]:
    """Return the location of each of `occurrences`."""
    paths = {occurrence.path for occurrence in occurrences}
    line_indexes = {path: workspace.build_line_index(path) for path in paths}
    return [
        types.Location(workspace.get_uri(path), line_indexes[path].get_range(span))
        for _, path, span, *_ in occurrences
    ]


def list_symbols(workspace: Workspace, file: SourceFile) -> list[types.SymbolInformation]:
    """Return the symbols that `file` defines."""
    definitions = [item for item in symbols.iter_occurrences(file) if item.is_definition]
    return [
        types.SymbolInformation(
            name=definition.symbol.name,
            kind=_SYMBOL_KINDS.get(definition.symbol.kind, types.SymbolKind.Module),
            location=location,
        )
        for definition, location in zip(
            definitions, list_locations(workspace, definitions), strict=True
        )
    ]


def plan_rename(workspace: Workspace, symbol: Symbol, new_name: str) -> types.WorkspaceEdit:
    """Return the edit that renames `symbol`. Raises `RenameError` if it would break a file."""
    _check_rename(symbol, new_name)
    occurrences = symbols.find_occurrences(symbol, list(workspace.buffers))
    edits_by_uri: dict[str, list[types.TextEdit]] = defaultdict(list)
    file_renames = []
    for occurrence, location in zip(
        occurrences, list_locations(workspace, occurrences), strict=True
    ):
        if occurrence.key_path:
            edits_by_uri[location.uri].append(types.TextEdit(location.range, new_name))
        else:
            new_uri = occurrence.path.with_stem(new_name).as_uri()
            file_renames.append(types.RenameFile(location.uri, new_uri))
    if not file_renames:
        return types.WorkspaceEdit(changes=dict(edits_by_uri))
    if "rename" not in workspace.file_operations:
        raise RenameError(f"`{symbol.name}` is a file name, and this editor cannot rename files")
    document_edits = [
        types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri), edits)
        for uri, edits in edits_by_uri.items()
    ]
    return types.WorkspaceEdit(document_changes=[*document_edits, *file_renames])


def _check_rename(symbol: Symbol, new_name: str) -> None:
    if symbol.kind == "workflow":
        raise RenameError("stored runs refer to a workflow's id; rename its file and add an alias")
    pattern, hint = IDENTIFIER_PATTERN, "use lowercase words joined by `-`"
    if symbol.scope.key_path:
        pattern = _STAGE_ID_PATTERN
        hint = "start with a letter, and use letters, digits, `_` and `-`"
    if not re.fullmatch(pattern, new_name) or new_name.lower() in _YAML_KEYWORDS:
        raise RenameError(f"`{new_name}` is not a valid id; {hint}")
    if not symbols.find_definitions(symbol):
        raise RenameError(f"{symbol.kind} `{symbol.name}` is not defined")
    if symbols.find_definitions(symbol._replace(name=new_name)):
        raise RenameError(f"{symbol.kind} `{new_name}` already exists")
    if (symbol.kind, symbol.name) == ("agent", "coordinator"):
        _check_explicit_coordinators(symbol.scope.path)


def _check_explicit_coordinators(root: Path) -> None:
    for file in filter(None, map(read_source_file, list_project_files(root))):
        if file.schema_name == "workflow" and not file.get_value(("coordinator",)):
            raise RenameError(
                f"`{file.path.name}` uses this agent by default; set its `coordinator` first"
            )
