"""Incremental readers for the harnesses' output formats. Each uses bounded memory.

reader = READERS[harness.output_format](on_action=print, secrets=secrets, cwd=cwd)
reader.feed_chunk(stdout_bytes)
reader.feed_error_chunk(stderr_bytes)
output = reader.finish_output()
"""

from kxm_exec.harness.output.claude import ClaudeReader
from kxm_exec.harness.output.codex import CodexReader
from kxm_exec.harness.output.pi import PiReader
from kxm_exec.harness.output.reader import MAX_REPLY_BYTES, HarnessOutput, OutputReader
from kxm_exec.harness.output.text import TextReader

READERS: dict[str, type[OutputReader]] = {
    "text": TextReader,
    "claude": ClaudeReader,
    "codex": CodexReader,
    "pi": PiReader,
}

__all__ = ["MAX_REPLY_BYTES", "READERS", "HarnessOutput", "OutputReader"]
