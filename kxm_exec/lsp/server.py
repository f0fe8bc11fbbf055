"""The protocol endpoint. It imports the compiler only after `initialize`, to start quickly."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from kxm_compile import __version__
from kxm_compile.base import source_files
from kxm_exec.lsp.buffers import BufferProvider

if TYPE_CHECKING:
    from kxm_exec.lsp.workspace import Workspace

# By method: the function in `requests.py`, and the options to advertise.
_REQUESTS = {
    types.TEXT_DOCUMENT_COMPLETION: (
        "get_completions",
        types.CompletionOptions(trigger_characters=[" ", '"', ":"]),
    ),
    types.TEXT_DOCUMENT_HOVER: ("get_hover", None),
    types.TEXT_DOCUMENT_DEFINITION: ("get_definitions", None),
    types.TEXT_DOCUMENT_REFERENCES: ("get_references", None),
    types.TEXT_DOCUMENT_PREPARE_RENAME: ("get_rename_range", None),
    types.TEXT_DOCUMENT_RENAME: ("get_rename_edit", None),
    types.TEXT_DOCUMENT_DOCUMENT_SYMBOL: ("get_symbols", None),
    types.TEXT_DOCUMENT_CODE_ACTION: (
        "get_code_actions",
        types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix]),
    ),
}
_WATCHED_FILES = "**/*.{yaml,yml,json}"
# Lets the reader thread deliver waiting messages, so that a burst of edits is checked once.
_CHECK_DELAY_SECONDS = 0.001
_logger = logging.getLogger(__name__)


class KxmLanguageServer(LanguageServer):
    """Runs one queued check at a time between messages, so that an edit preempts the rest."""

    def __init__(self) -> None:
        # pygls applies incremental edits with `str.splitlines`, which also splits at U+2028.
        super().__init__(
            name="kxm", version=__version__, text_document_sync_kind=types.TextDocumentSyncKind.Full
        )
        self._buffers: dict[Path, str] = {}
        self._versions: dict[Path, int] = {}
        self._check_timer: asyncio.TimerHandle | None = None
        notification_handlers: dict[str, Callable[[Any], None]] = {
            types.INITIALIZED: self._watch_files,
            types.TEXT_DOCUMENT_DID_OPEN: self._update_buffer,
            types.TEXT_DOCUMENT_DID_CHANGE: self._update_buffer,
            types.TEXT_DOCUMENT_DID_CLOSE: self._close_buffer,
            types.TEXT_DOCUMENT_DID_SAVE: self._handle_save,
            types.WORKSPACE_DID_CHANGE_WATCHED_FILES: self._handle_file_events,
        }
        for method, handler in notification_handlers.items():
            self._register_handler(method, handler)
        for method, (function_name, options) in _REQUESTS.items():
            self._register_handler(method, partial(self._answer_request, function_name), options)

    @cached_property
    def _state(self) -> Workspace:
        from kxm_exec.lsp.workspace import Workspace

        capabilities = self.client_capabilities.workspace
        edit_capabilities = capabilities.workspace_edit if capabilities else None
        operations = edit_capabilities.resource_operations if edit_capabilities else None
        encoding = self.workspace.position_encoding or types.PositionEncodingKind.Utf16
        return Workspace(self._buffers, encoding, operations or ())

    def _register_handler(
        self, method: str, handler: Callable[[Any], Any], options: Any = None
    ) -> None:
        def handle_message(params: Any) -> Any:
            with source_files.use_provider(BufferProvider(self._buffers)):
                return handler(params)

        self.feature(method, options)(handle_message)

    def _answer_request(self, function_name: str, params: Any) -> Any:
        from kxm_exec.lsp import files, requests

        path = _parse_uri(params.text_document.uri)
        file = files.read_source_file(path) if path else None
        return getattr(requests, function_name)(self._state, file, params) if file else None

    def _watch_files(self, _params: types.InitializedParams) -> None:
        capabilities = self.client_capabilities.workspace
        watching = capabilities.did_change_watched_files if capabilities else None
        if watching and watching.dynamic_registration:
            options = {"watchers": [{"globPattern": _WATCHED_FILES}]}
            method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
            registration = types.Registration("kxm-files", method, options)
            self.client_register_capability(types.RegistrationParams([registration]))

    def _update_buffer(
        self, params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams
    ) -> None:
        uri = params.text_document.uri
        if path := _parse_uri(uri):
            is_new = not source_files.exists(path)
            self._buffers[path] = self.workspace.get_text_document(uri).source
            self._versions[path] = params.text_document.version
            self._state.uris[path] = uri
            self._invalidate_file(path, is_listing_changed=is_new)

    def _close_buffer(self, params: types.DidCloseTextDocumentParams) -> None:
        if path := _parse_uri(params.text_document.uri):
            self._buffers.pop(path, None)
            self._versions.pop(path, None)
            self._invalidate_file(path, is_listing_changed=not source_files.exists(path))

    def _handle_save(self, params: types.DidSaveTextDocumentParams) -> None:
        # Checks the whole project, for a client that does not report changes on disk.
        if path := _parse_uri(params.text_document.uri):
            self._invalidate_file(path, is_listing_changed=True)

    def _handle_file_events(self, params: types.DidChangeWatchedFilesParams) -> None:
        for event in params.changes:
            path = _parse_uri(event.uri)
            if path and self._state.is_tracked(path):
                is_listing_changed = event.type != types.FileChangeType.Changed
                self._invalidate_file(path, is_listing_changed=is_listing_changed)

    def _invalidate_file(self, path: Path, *, is_listing_changed: bool) -> None:
        self._state.invalidate_file(path, is_listing_changed=is_listing_changed)
        self._schedule_check()

    def _schedule_check(self) -> None:
        if self._check_timer:
            self._check_timer.cancel()
        if self._state.pending_targets:
            loop = asyncio.get_running_loop()
            self._check_timer = loop.call_later(_CHECK_DELAY_SECONDS, self._run_check)

    def _run_check(self) -> None:
        try:
            with source_files.use_provider(BufferProvider(self._buffers)):
                for path in self._state.run_next_check():
                    self._publish_diagnostics(path)
        except Exception:
            _logger.exception("a check failed; the remaining checks continue")
        self._schedule_check()

    def _publish_diagnostics(self, path: Path) -> None:
        uri, diagnostics = self._state.get_uri(path), self._state.list_diagnostics(path)
        params = types.PublishDiagnosticsParams(uri, diagnostics, self._versions.get(path))
        self.text_document_publish_diagnostics(params)


def _parse_uri(uri: str) -> Path | None:
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return Path(path).absolute() if path else None
