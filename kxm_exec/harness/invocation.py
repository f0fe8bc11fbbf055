"""Invokes a harness with a prompt and parses its output."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from kxm_exec import process
from kxm_exec.harness.codex_config import build_disabled_servers
from kxm_exec.harness.definition import Harness, HarnessCall
from kxm_exec.harness.failures import FailureClass
from kxm_exec.harness.output import READERS, HarnessOutput
from kxm_exec.harness.output.fragments import FragmentFilter
from kxm_exec.harness.reply import AgentReply, parse_reply, to_safe_text
from kxm_exec.process.pipes import ChunkHandler

MAX_CAUSE_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class HarnessResult:
    """The result of one invocation. Secrets are masked in every field."""

    process_result: process.ProcessResult
    """The termination status, with the tails of the raw output."""
    text: str
    """The agent's final message."""
    reply: AgentReply | None
    """The JSON object at the end of `text`. None if it is absent or `failure` is set."""
    failure: str | None
    """The error message if the invocation failed, timed out or was stopped."""
    cost: float | None
    """The cost reported by the program, or else by the reply. A failed call may have one."""
    denials: tuple[str, ...]
    """The tool calls that the program denied, for display to the user."""
    conversation_id: str | None
    """The conversation id that the program reported."""
    input_tokens: int | None
    output_tokens: int | None
    failure_class: FailureClass | None
    """None unless `failure` is set."""
    is_retrying: bool
    """Whether the program was retrying a failed request when it ended."""


def invoke_harness(
    harness: Harness,
    call: HarnessCall,
    prompt: str,
    *,
    cwd: Path,
    environment: Mapping[str, str],
    timeout_ms: float | None = None,
    stop_event: Event | None = None,
    on_start: Callable[[process.ProcessIdentity], object] | None = None,
    on_stdout: ChunkHandler | None = None,
    on_stderr: ChunkHandler | None = None,
    on_action: Callable[[str], object] | None = None,
    secrets: Sequence[str] = (),
) -> HarnessResult:
    """Run `harness` on `prompt` and return the result.

    `on_action` receives a masked line for each action of the agent, and `on_stdout` the stream
    without fragments of messages. The other keywords are `run_process`'s.
    """
    if harness.disables_codex_servers and not call.writes:
        try:
            call = replace(call, disabled_codex_servers=build_disabled_servers(cwd, environment))
        except ValueError as error:
            not_started = process.ProcessResult("not_started", stderr=str(error))
            return _build_result(harness, not_started, HarnessOutput(), secrets)
    reader = READERS[harness.output_format](on_action=on_action, secrets=secrets, cwd=cwd)
    fragment_filter = FragmentFilter(reader.fragment_event_types)

    def handle_stdout(chunk: bytes) -> None:
        filtered_chunk = fragment_filter.filter_chunk(chunk)
        if on_stdout:
            on_stdout(filtered_chunk)
        reader.feed_chunk(chunk)

    process_result = process.run_process(
        harness.build_argv(call, prompt),
        cwd=cwd,
        environment=environment,
        stdin=prompt,
        timeout_ms=timeout_ms,
        stop_event=stop_event,
        on_start=on_start,
        on_stdout=handle_stdout,
        on_stderr=_chain_handlers(on_stderr, reader.feed_error_chunk),
        has_final_result=lambda: reader.has_final_result,
        secrets=secrets,
    )
    if fragment_filter.has_found_fragments:
        process_result = replace(process_result, stdout="")  # A failure message would quote it.
    return _build_result(harness, process_result, reader.finish_output(), secrets)


def _build_result(
    harness: Harness,
    process_result: process.ProcessResult,
    output: HarnessOutput,
    secrets: Sequence[str],
) -> HarnessResult:
    failure = _describe_failure(process_result, output, secrets)
    reply = None if failure else parse_reply(output.text, secrets)
    return HarnessResult(
        process_result,
        to_safe_text(output.text, secrets),
        reply,
        failure and f"harness `{harness.name}` {failure}",
        reply.cost if reply and output.cost is None else output.cost,
        tuple(output.denials),
        output.conversation_id,
        output.input_tokens,
        output.output_tokens,
        output.error_class if failure else None,
        output.is_retrying,
    )


def _chain_handlers(first: ChunkHandler | None, second: ChunkHandler) -> ChunkHandler:
    if first is None:
        return second
    return lambda chunk: (first(chunk), second(chunk))


def _describe_failure(
    process_result: process.ProcessResult, output: HarnessOutput, secrets: Sequence[str]
) -> str | None:
    reported_error = to_safe_text(output.error, secrets)[:MAX_CAUSE_LENGTH]
    if process_result.status in ("timeout", "stopped") and output.is_retrying:
        return f"{process_result} while retrying: {reported_error}"
    if process_result.status not in ("exited", "finished"):
        return str(process_result)
    if process_result.succeeded and not output.error:
        return None
    raw_output = process_result.stderr.strip() or process_result.stdout.strip()
    output_tail = raw_output[-MAX_CAUSE_LENGTH:]
    if process_result.succeeded:
        if output_tail and not output.is_recognized:
            return f"failed: {reported_error}: {output_tail}"
        return f"failed: {reported_error}"
    cause = reported_error if reported_error and output.is_recognized else output_tail
    return f"{process_result}: {cause}" if cause else str(process_result)
