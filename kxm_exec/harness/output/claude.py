"""Reads the output of `claude --print`, in the `stream-json` or the `json` format."""

from __future__ import annotations

from typing import Any

from kxm_exec.harness.output.events import (
    EventReader,
    JsonObject,
    to_count,
    to_object,
    to_object_list,
)
from kxm_exec.harness.reply import parse_cost, to_safe_text

_INPUT_TOKEN_KEYS = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")

# A wrapper may print a result without its `type`.
_RESULT_KEYS = {"result", "is_error"}


class ClaudeReader(EventReader):
    fragment_event_types = ("stream_event",)

    def handle_event(self, event_type: Any, event: JsonObject) -> None:
        if event_type == "system" and event.get("subtype") == "api_retry":
            status, error = event.get("error_status"), to_safe_text(event.get("error"))
            message = f"{status} {error}" if status else "a connection error"
            self.record_retry(message, event.get("attempt"), event.get("max_retries"))
        elif event_type == "assistant":
            self._handle_message(to_object(event.get("message")))
        elif event_type == "user":
            for block in to_object_list(to_object(event.get("message")).get("content")):
                if block.get("is_error"):
                    self.report_tool_error(block.get("content"))
        elif event_type == "result" or (event_type is None and _RESULT_KEYS & event.keys()):
            self._handle_result(event)

    def _handle_message(self, message: JsonObject) -> None:
        # A background task can start another turn after a result.
        self.has_final_result = False
        self.record_recovery()
        for block in to_object_list(message.get("content")):
            if block.get("type") == "tool_use":
                self.report_tool_call(block.get("name"), block.get("input"))
            elif block.get("type") == "text":
                self.report_message(to_safe_text(block.get("text")))

    def _handle_result(self, result: JsonObject) -> None:
        output = self.output
        self.has_final_result = True
        output.text = to_safe_text(result.get("result"))
        output.cost = parse_cost(result.get("total_cost_usd"))
        output.conversation_id = to_safe_text(result.get("session_id")) or None
        # Unlike `usage`, these totals cover every request that the cost covers.
        output.input_tokens = output.output_tokens = None
        for usage in to_object(result.get("modelUsage")).values():
            self.add_tokens(usage, _INPUT_TOKEN_KEYS, "outputTokens")
        for denial in to_object_list(result.get("permission_denials")):
            tool_name = to_safe_text(denial.get("tool_name"))
            target = self.format_target(denial.get("tool_input"))
            self.record_denial(f"{tool_name}: {target}" if target else tool_name)
        subtype, stop_reason = to_safe_text(result.get("subtype")), result.get("stop_reason")
        if result.get("is_error") or result.get("error") or subtype.startswith("error"):
            cause = result.get("errors") or result.get("error") or output.text or subtype
            causes = cause if isinstance(cause, list) else [cause]
            message = "; ".join(map(to_safe_text, causes)) or "it reported an error"
            self.record_error(message, to_count(result.get("api_error_status")))
        elif stop_reason in ("error", "aborted", "failed", "max_tokens", "length"):
            self.record_error(f"its reply was truncated ({stop_reason})")
        else:
            self.record_success()
