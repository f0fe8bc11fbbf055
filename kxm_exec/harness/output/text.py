"""Reads the output of a plain-text harness."""

from __future__ import annotations

from functools import cached_property

from kxm_exec.harness.failures import FAILURE_CLASSES
from kxm_exec.harness.output.reader import MAX_REPLY_BYTES, HarnessOutput, OutputReader
from kxm_exec.harness.reply import find_trailing_object, parse_cost, to_safe_text
from kxm_exec.process.pipes import TailBuffer


class TextReader(OutputReader):
    """Reads all of standard output as the reply. It reports no actions and no final result."""

    @cached_property
    def _tail(self) -> TailBuffer:
        return TailBuffer(MAX_REPLY_BYTES)

    def feed_chunk(self, chunk: bytes) -> None:
        self._tail.append_chunk(chunk)

    def finish_output(self) -> HarnessOutput:
        output = HarnessOutput(self._tail.get_text())
        trailing_object = find_trailing_object(output.text) or {}
        error = trailing_object.get("error")
        # An object with an outcome is a reply, whatever its other keys are.
        if isinstance(error, dict) and "outcome" not in trailing_object:
            if error.get("class") in FAILURE_CLASSES:
                output.error_class = error["class"]
            message = to_safe_text(error.get("message")) or to_safe_text(error.get("class"))
            output.error = message or "it reported an error"
            output.cost = parse_cost(trailing_object.get("cost"))
        return output
