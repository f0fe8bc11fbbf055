"""Reads the output of `pi --mode json`."""

from __future__ import annotations

from typing import Any

from kxm_exec.harness.output.events import EventReader, JsonObject, join_text_blocks, to_object
from kxm_exec.harness.reply import parse_cost, to_safe_text


class PiReader(EventReader):
    fragment_event_types = ("message_update", "tool_execution_update")

    def handle_event(self, event_type: Any, event: JsonObject) -> None:
        message = to_object(event.get("message"))
        if event_type == "session":
            self.output.conversation_id = to_safe_text(event.get("id")) or None
        elif event_type == "tool_execution_start":
            self.report_tool_call(event.get("toolName"), event.get("args"))
        elif event_type == "tool_execution_end" and event.get("isError"):
            self.report_tool_error(to_object(event.get("result")).get("content"))
        elif event_type == "message_end" and message.get("role") == "assistant":
            self._handle_message(message)
        elif event_type == "message_update":
            self.record_recovery()
        elif event_type == "auto_retry_start":
            cause = to_safe_text(event.get("errorMessage")) or "an error"
            self.record_retry(cause, event.get("attempt"), event.get("maxAttempts"))
        elif event_type == "compaction_end":
            self._add_usage(to_object(event.get("result")).get("usage"))
        elif event_type == "agent_settled":
            # `agent_end` is not final: a retry or a compaction may follow it.
            self.has_final_result = True

    def _handle_message(self, message: JsonObject) -> None:
        self._add_usage(message.get("usage"))
        self.output.text = join_text_blocks(message.get("content"))
        self.report_message(self.output.text)
        if (stop_reason := message.get("stopReason")) in ("error", "aborted", "length"):
            cause = to_safe_text(message.get("errorMessage"))
            self.record_error(cause or f"its reply was truncated ({stop_reason})")
        else:
            self.record_success()

    def _add_usage(self, usage: Any) -> None:
        self.add_tokens(usage, ["input", "cacheRead", "cacheWrite"], "output")
        # Pi reports a cost of 0 for a model with unknown pricing.
        if cost := parse_cost(to_object(to_object(usage).get("cost")).get("total")):
            self.output.cost = (self.output.cost or 0) + cost
