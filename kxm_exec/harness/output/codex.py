"""Reads the output of `codex exec --json`."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

from kxm_exec.harness.output.events import (
    EventReader,
    JsonObject,
    LineBuffer,
    to_object,
    to_object_list,
)
from kxm_exec.harness.reply import to_safe_text

MAX_LOG_LINE_BYTES = 64 * 1024
_RETRY = re.compile(r"Reconnecting\.\.\. (\d+)/(\d+) \((.*)\)", re.DOTALL)
_REJECTED_PATCH = re.compile(r"patch rejected: (.*)")
_SHELL_WRAPPER = re.compile(r"""\S*sh -l?c (['"]?)(.*)\1""", re.DOTALL)
_CHANGE_VERBS = {"add": "write", "delete": "delete"}


class CodexReader(EventReader):
    @cached_property
    def _log_lines(self) -> LineBuffer:
        return LineBuffer(MAX_LOG_LINE_BYTES)

    def feed_error_chunk(self, chunk: bytes) -> None:
        # A patch that the sandbox rejects produces no event.
        for reason in _REJECTED_PATCH.findall(self._log_lines.take_lines(chunk)):
            self.record_denial(f"apply_patch: {reason}")
            self.report_action(f"denied apply_patch: {reason}")

    def handle_event(self, event_type: Any, event: JsonObject) -> None:
        if event_type == "thread.started":
            self.output.conversation_id = to_safe_text(event.get("thread_id")) or None
        elif event_type == "item.started":
            self.record_recovery()
            self._handle_started_item(to_object(event.get("item")))
        elif event_type == "item.completed":
            self._handle_completed_item(to_object(event.get("item")))
        elif event_type == "error":
            self._handle_error(to_safe_text(event.get("message")))
        elif event_type == "turn.completed":
            self.has_final_result = True
            self.add_tokens(event.get("usage"), ["input_tokens"], "output_tokens")
            self.record_success()
        elif event_type == "turn.failed":
            self.has_final_result = True
            message = to_safe_text(to_object(event.get("error")).get("message"))
            self.record_error(message or "its turn failed")

    def _handle_started_item(self, item: JsonObject) -> None:
        if item.get("type") == "command_execution":
            command = to_safe_text(item.get("command"))
            wrapper = _SHELL_WRAPPER.fullmatch(command)
            self.report_action(f"run {wrapper[2] if wrapper else command}")
        elif item.get("type") == "mcp_tool_call":
            self.report_action(f"call {to_safe_text(item.get('tool'))}")

    def _handle_completed_item(self, item: JsonObject) -> None:
        if item.get("type") != "error":
            self.record_recovery()
        if item.get("type") == "agent_message":
            self.output.text = to_safe_text(item.get("text"))
            self.report_message(self.output.text)
        elif item.get("type") == "command_execution" and item.get("exit_code"):
            self.report_tool_error(f"exit code {item['exit_code']}")
        elif item.get("type") == "web_search":
            self.report_tool_call("search", item)
        elif item.get("type") == "file_change":
            for change in to_object_list(item.get("changes")):
                self.report_tool_call(_CHANGE_VERBS.get(str(change.get("kind")), "edit"), change)

    def _handle_error(self, message: str) -> None:
        if retry := _RETRY.fullmatch(message):
            self.record_retry(retry[3], retry[1], retry[2])
        else:
            self.record_error(message or "its turn failed")
