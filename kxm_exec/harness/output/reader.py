"""The interface of an output reader, and its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kxm_exec.harness.failures import FailureClass

MAX_REPLY_BYTES = 8 * 1024 * 1024
"""The maximum size of a plain-text reply, and of a single event."""


@dataclass(slots=True)
class HarnessOutput:
    text: str = ""
    error: str | None = None
    error_class: FailureClass = "unknown"
    """The class of `error`. It is `unknown` unless the program reported the error."""
    is_retrying: bool = False
    """Whether the output ended while the program was retrying a request after `error`."""
    cost: float | None = None
    input_tokens: int | None = None
    """Includes the tokens that were read from or written to the provider's cache."""
    output_tokens: int | None = None
    denials: list[str] = field(default_factory=list)
    conversation_id: str | None = None
    is_recognized: bool = True
    """False if no part of the output is in the expected format."""


class OutputReader:
    """Parses a program's output as it arrives.

    `on_action` receives one short, printable line for each action of the agent, with `secrets`
    masked and paths relative to `cwd`.
    """

    fragment_event_types: Sequence[str] = ()
    """The events that stream part of a text, which a later event repeats whole."""

    def __init__(
        self,
        on_action: Callable[[str], object] | None = None,
        secrets: Sequence[str] = (),
        cwd: Path | None = None,
    ) -> None:
        self._on_action = on_action
        self._secrets = secrets
        self._cwd = cwd
        self.has_final_result = False
        """Whether the program has reported the end of its work, and has only to exit."""

    def feed_chunk(self, chunk: bytes) -> None:
        """Consume a chunk of standard output."""
        raise NotImplementedError

    def feed_error_chunk(self, chunk: bytes) -> None:
        """Consume a chunk of standard error."""

    def finish_output(self) -> HarnessOutput:
        """Return the result. Call it once, after the last chunk."""
        raise NotImplementedError
