"""Answers the requests about one document. Each function is named in `server.py`."""

from __future__ import annotations

from lsprotocol import types

from kxm_compile.base.source_files import is_file
from kxm_compile.diagnostics.document import Span
from kxm_exec.lsp import code_actions, completion, hover, navigation, symbols
from kxm_exec.lsp.files import SourceFile
from kxm_exec.lsp.workspace import Workspace


def get_completions(
    workspace: Workspace, file: SourceFile, params: types.CompletionParams
) -> list[types.CompletionItem]:
    line_index = workspace.build_line_index(file.path)
    return completion.list_completions(file, line_index.get_offset(params.position), line_index)


def get_hover(
    workspace: Workspace, file: SourceFile, params: types.HoverParams
) -> types.Hover | None:
    return hover.build_hover(workspace, file, _get_offset(workspace, file, params.position))


def get_definitions(
    workspace: Workspace, file: SourceFile, params: types.DefinitionParams
) -> list[types.Location] | None:
    symbol = _find_symbol(workspace, file, params.position)
    if symbol is None:
        return None
    if (file.schema_name, symbol.kind) == ("workflow-test", "workflow"):
        # A test file can name its workflow by path.
        path = symbols.find_scope(file, "step", ()).path
        definition = symbols.Occurrence(symbol, path, Span(0, 0), is_definition=True)
        return navigation.list_locations(workspace, [definition]) if is_file(path) else None
    return navigation.list_locations(workspace, symbols.find_definitions(symbol))


def get_references(
    workspace: Workspace, file: SourceFile, params: types.ReferenceParams
) -> list[types.Location] | None:
    symbol = _find_symbol(workspace, file, params.position)
    if symbol is None:
        return None
    occurrences = symbols.find_occurrences(symbol, list(workspace.buffers))
    if not params.context.include_declaration:
        occurrences = [occurrence for occurrence in occurrences if not occurrence.is_definition]
    return navigation.list_locations(workspace, occurrences)


def get_rename_range(
    workspace: Workspace, file: SourceFile, params: types.PrepareRenameParams
) -> types.Range | None:
    occurrence = symbols.find_occurrence(file, _get_offset(workspace, file, params.position))
    return workspace.build_line_index(file.path).get_range(occurrence.span) if occurrence else None


def get_rename_edit(
    workspace: Workspace, file: SourceFile, params: types.RenameParams
) -> types.WorkspaceEdit | None:
    symbol = _find_symbol(workspace, file, params.position)
    return navigation.plan_rename(workspace, symbol, params.new_name) if symbol else None


def get_symbols(
    workspace: Workspace, file: SourceFile, _params: types.DocumentSymbolParams
) -> list[types.SymbolInformation]:
    return navigation.list_symbols(workspace, file)


def get_code_actions(
    workspace: Workspace, file: SourceFile, params: types.CodeActionParams
) -> list[types.CodeAction]:
    return code_actions.list_code_actions(workspace, file.path, params.range)


def _get_offset(workspace: Workspace, file: SourceFile, position: types.Position) -> int:
    return workspace.build_line_index(file.path).get_offset(position)


def _find_symbol(
    workspace: Workspace, file: SourceFile, position: types.Position
) -> symbols.Symbol | None:
    occurrence = symbols.find_occurrence(file, _get_offset(workspace, file, position))
    return occurrence.symbol if occurrence else None
