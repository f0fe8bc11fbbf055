"""The base of the readers for streams of JSON events."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kxm_exec.harness.failures import classify_error, find_http_status
from kxm_exec.harness.output.reader import MAX_REPLY_BYTES, HarnessOutput, OutputReader
from kxm_exec.harness.reply import find_trailing_object, to_safe_text

JsonObject = dict[str, Any]

MAX_ACTION_LENGTH = 160
MAX_DENIALS = 100
MAX_DENIAL_LENGTH = 1000
MAX_TOKEN_COUNT = 10**12
_EVENT_LINE = re.compile(r"^\[?\{.*", re.MULTILINE)
_ERROR_TAG = re.compile(r"</?tool_use_error>")
_WHITESPACE_OR_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_TOOL_VERBS = {
    "bash": "run",
    "find": "glob",
    "ls": "list",
    "webfetch": "fetch",
    "websearch": "search",
}
_TARGET_ARGUMENTS = ("command", "pattern", "file_path", "path", "url", "query")


class LineBuffer:
    """Reassembles lines from chunks. A line longer than `max_bytes` is dropped."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._partial_line = bytearray()
        self._is_oversized = False

    def take_lines(self, chunk: bytes) -> str:
        """Return the lines that `chunk` completes, as one string."""
        line_end, newline, remainder = chunk.partition(b"\n")
        self._partial_line += line_end
        if self._is_oversized or len(self._partial_line) > self._max_bytes:
            self._partial_line.clear()
            self._is_oversized = True
        if not newline:
            return ""
        later_lines, _, partial_line = remainder.rpartition(b"\n")
        lines = self._partial_line + newline + later_lines
        self._partial_line, self._is_oversized = bytearray(partial_line), False
        return lines.decode(errors="replace")


class EventReader(OutputReader):
    """Reads one event, or one array of events, per line. Other lines are skipped."""

    def __init__(
        self,
        on_action: Callable[[str], object] | None = None,
        secrets: Sequence[str] = (),
        cwd: Path | None = None,
    ) -> None:
        super().__init__(on_action, secrets, cwd)
        self._lines = LineBuffer(MAX_REPLY_BYTES)
        self.output = HarnessOutput(error="it printed no finished reply", is_recognized=False)

    def feed_chunk(self, chunk: bytes) -> None:
        for line in _EVENT_LINE.findall(self._lines.take_lines(chunk)):
            for event in _parse_events(line):
                self.handle_event(event.get("type"), event)

    def finish_output(self) -> HarnessOutput:
        self.feed_chunk(b"\n")
        return self.output

    def handle_event(self, event_type: Any, event: JsonObject) -> None:
        raise NotImplementedError

    def report_action(self, description: str) -> None:
        if not self._on_action:
            return
        # Masking comes first, because truncation could leave part of a secret.
        line = to_safe_text(description, self._secrets)[: 10 * MAX_ACTION_LENGTH]
        line = _WHITESPACE_OR_CONTROL.sub(" ", line).strip()
        if len(line) > MAX_ACTION_LENGTH:
            line = f"{line[: MAX_ACTION_LENGTH - 1]}…"
        if line:
            self._on_action(line)

    def report_message(self, text: str) -> None:
        """Report the agent's `text`. A final reply is represented by its outcome."""
        if outcome := (find_trailing_object(text) or {}).get("outcome"):
            text = f"reply {to_safe_text(outcome)}"
        self.report_action(text)

    def report_tool_call(self, tool_name: Any, arguments: Any) -> None:
        name = to_safe_text(tool_name)
        if name.startswith("mcp__"):
            verb = f"call {name.split('__', 2)[-1]}"
        else:
            verb = _TOOL_VERBS.get(name.lower(), name.lower())
        self.report_action(f"{verb} {self.format_target(arguments)}")

    def report_tool_error(self, content: Any) -> None:
        self.report_action(f"error: {_ERROR_TAG.sub('', join_text_blocks(content))}")

    def format_target(self, arguments: Any) -> str:
        """Return the command, pattern, path or URL among a tool call's `arguments`."""
        for name in _TARGET_ARGUMENTS:
            if target := to_safe_text(to_object(arguments).get(name), self._secrets):
                return target.removeprefix(f"{self._cwd}/")
        return ""

    def record_denial(self, description: str) -> None:
        if len(self.output.denials) < MAX_DENIALS:
            denial = to_safe_text(description, self._secrets)[:MAX_DENIAL_LENGTH]
            self.output.denials.append(denial)

    def record_success(self) -> None:
        output = self.output
        output.error, output.error_class = None, "unknown"
        output.is_recognized, output.is_retrying = True, False

    def record_error(self, message: str, http_status: int | None = None) -> None:
        output = self.output
        output.error, output.error_class = message, classify_error(message, http_status)
        output.is_recognized, output.is_retrying = True, False

    def record_retry(self, message: str, retry_number: Any, max_retries: Any) -> None:
        """Record that the program is retrying a request that failed with `message`."""
        self.record_error(message)
        self.output.is_retrying = True
        cause = find_http_status(message) or message
        self.report_action(f"retry {retry_number}/{max_retries} after {cause}")

    def record_recovery(self) -> None:
        """Record that the provider responded, which ends any retries."""
        if self.output.is_retrying:
            self.record_error("it printed no finished reply")

    def add_tokens(self, usage: Any, input_keys: Sequence[str], output_key: str) -> None:
        output, counts = self.output, to_object(usage)
        if output_key in counts:
            input_count = sum(to_count(counts.get(key)) for key in input_keys)
            output.input_tokens = (output.input_tokens or 0) + input_count
            output.output_tokens = (output.output_tokens or 0) + to_count(counts[output_key])


def to_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def to_object_list(value: Any) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def join_text_blocks(content: Any) -> str:
    """Return the text of a message's `content`, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    texts = (block.get("text") for block in to_object_list(content))
    return "".join(text for text in texts if isinstance(text, str))


def to_count(value: Any) -> int:
    return value if type(value) is int and 0 <= value < MAX_TOKEN_COUNT else 0


def _parse_events(line: str) -> list[JsonObject]:
    try:
        data = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return []
    return to_object_list(data if isinstance(data, list) else [data])
