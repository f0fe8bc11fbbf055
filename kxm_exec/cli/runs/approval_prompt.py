"""Prompts for an approval or a signal at a terminal."""

from __future__ import annotations

import os
import select
import sys
import termios
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain

import click

from kxm_compile.base.errors import KxmError
from kxm_compile.base.terminal import escape_controls
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.runs.formatting import (
    format_current_status,
    format_evidence,
    format_patch,
    indent_text,
    truncate_text,
)
from kxm_exec.cli.runs.progress import ProgressPrinter
from kxm_exec.queries.models import AwaitedInput
from kxm_exec.queries.runtime_actions import get_rejection_outcome
from kxm_exec.queries.runtime_diffs import get_run_diff
from kxm_exec.queries.runtime_runs import build_run_detail, get_awaited_input
from kxm_exec.runtime import Run
from kxm_exec.runtime.policy.execution_state import ExecutionState
from kxm_exec.runtime.workspace.evidence_files import resolve_project_file
from kxm_exec.runtime.workspace.secrets import mask_run_secrets

_MAX_FILE_CHARACTERS = 20_000
_MAX_RECENT_ATTEMPTS = 5
_MAX_LINE_BYTES = 65536

Dialog = Generator[str, str, None]
"""Yields each question, and receives the user's response."""


class ApprovalPrompt:
    """Reads the terminal without blocking, because another process may send the input first."""

    def __init__(self, run: Run, progress: ProgressPrinter) -> None:
        self._run = run
        self._progress = progress
        self._prompted_sequence_number: int | None = None
        self._dialog: Dialog | None = None
        self.is_dismissed = False
        """Whether the user has quit the prompt without a decision."""

    def poll_input(self) -> None:
        """Print the run's progress, and start, advance or abandon the dialog."""
        history = self._run.history
        awaited_input = get_awaited_input(history)
        sequence_number = history.current_attempt.sequence_number if awaited_input else None
        is_prompted = sequence_number == self._prompted_sequence_number
        if self._dialog and not is_prompted:
            self._dialog = None
            self._progress.print_text("")
        self._progress.print_updates()
        if awaited_input and not is_prompted:
            self._prompted_sequence_number = sequence_number
            self._start_dialog(awaited_input)
        elif self._dialog and _is_foreground_job() and _has_pending_input():
            self._advance_dialog(self._dialog)

    def _start_dialog(self, awaited_input: AwaitedInput) -> None:
        self._progress.print_text("\n" + _format_approval_context(self._run))
        if _is_foreground_job():
            _discard_pending_input()
        self._dialog = self._run_dialog(awaited_input)
        self._progress.print_text(next(self._dialog), end="")

    def _advance_dialog(self, dialog: Dialog) -> None:
        line = b""
        with suppress(OSError):
            line = os.read(sys.stdin.fileno(), _MAX_LINE_BYTES)
        if not line:
            self.is_dismissed = True
            self._progress.print_text("")
            return
        response = line.decode(sys.stdin.encoding, "replace").strip()
        try:
            self._progress.print_text(dialog.send(response), end="")
        except StopIteration:
            self._dialog = None

    def _run_dialog(self, awaited_input: AwaitedInput) -> Dialog:
        run, signal = self._run, awaited_input.signal
        step, attempt = run.history.current_attempt.step, run.history.current_attempt.number
        while True:
            outcome = yield from self._prompt_for_outcome(awaited_input)
            if outcome is None:
                self.is_dismissed = True
                return
            summary = yield "Summary: " if signal else "Reason (optional): "
            evidence: dict[str, list[str]] = {}
            if outcome == "passed":
                for key in awaited_input.evidence_keys:
                    evidence[key] = []
                    while value := (yield f"Evidence `{key}` (an empty line ends it): "):
                        evidence[key].append(value)
            try:
                if signal:
                    run.signal(signal, outcome, summary, evidence, step=step, attempt=attempt)
                else:
                    run.decide(outcome, summary, evidence, step=step, attempt=attempt)
                return
            except KxmError as error:
                self._progress.print_text(escape_controls(str(error)))

    def _prompt_for_outcome(self, awaited_input: AwaitedInput) -> Generator[str, str, str | None]:
        """Return a declared outcome, or None if the user quits."""
        outcomes = awaited_input.outcomes
        rejection = get_rejection_outcome(awaited_input)
        aliases = {"y": "passed", "yes": "passed", "n": rejection, "no": rejection}
        if awaited_input.signal:
            question = f"Signal `{awaited_input.signal}`?"
            letters = []
        else:
            question = "Approve?"
            letters = [letter for letter in "yn" if aliases[letter] in outcomes]
        choices = ", ".join([*letters, *outcomes])
        has_diff = bool(build_run_detail(self._run).changed_files)
        diff_choice = ", d for the diff" if has_diff else ""
        while True:
            response = (yield f"{question} {choices}{diff_choice}, or q to answer later: ").lower()
            if response in outcomes:
                return response
            if aliases.get(response) in outcomes:
                return aliases[response]
            if response == "q":
                return None
            if response == "d" and has_diff:
                self._progress.print_text(format_patch(get_run_diff(self._run).read_patch()))
            elif response:
                message = f"Invalid outcome `{truncate_text(response)}`; expected one of {choices}."
                self._progress.print_text(message)


def confirm_current_attempt(run: Run, action: str) -> bool:
    """Show the current attempt, and return whether the user confirms `action` for it."""
    print_result(_format_approval_context(run))
    _discard_pending_input()
    attempt = run.history.current_attempt
    question = f"Apply `{action}` to `{attempt.step}` #{attempt.number}?"
    return click.confirm(escape_controls(question))


def _has_pending_input() -> bool:
    readable_streams, _, _ = select.select([sys.stdin], [], [], 0)
    return bool(readable_streams)


def _discard_pending_input() -> None:
    """Input that was typed before an attempt was displayed must not approve it."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _is_foreground_job() -> bool:
    """The kernel stops a background job that reads or flushes its controlling terminal."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True  # Standard input is not the controlling terminal, so job control is off.


def _format_approval_context(run: Run) -> str:
    return "\n".join([*_format_recent_results(run), format_current_status(build_run_detail(run))])


def _format_recent_results(run: Run) -> Iterator[str]:
    """Yield the last result of each recent step, the locked plan, and the evidence files."""
    last_attempts = {attempt.step: attempt for attempt in run.history.attempts if attempt.result}
    attempts = sorted(last_attempts.values(), key=lambda attempt: attempt.sequence_number)
    evidence_values: list[str] = []
    for attempt in attempts[-_MAX_RECENT_ATTEMPTS:]:
        result = attempt.result
        assert result
        yield f"`{attempt.step}` #{attempt.number}: {result.outcome}"
        if result.summary:
            yield indent_text(result.summary, "    ")
        yield from format_evidence(result.evidence)
        evidence_values = list(chain.from_iterable(result.evidence.values())) or evidence_values
    execution_state = ExecutionState.from_history(run.workflow.graph, run.history)
    if plan_digest := execution_state.evidence_digests.get("plan"):
        yield f"The plan, locked with hash {plan_digest['hash'][:12]}:"
        evidence_values = plan_digest["values"]
        yield from (indent_text(value, "    ") for value in evidence_values)
    for value in evidence_values:
        if path := resolve_project_file(run.working_directory, value):
            # Reading past the limit lets a secret that spans it be masked.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = mask_run_secrets(file.read(_MAX_FILE_CHARACTERS * 2), run.workflow.graph)
            if len(text) > _MAX_FILE_CHARACTERS:
                text = f"{text[:_MAX_FILE_CHARACTERS]}\n[truncated; see the file]"
            yield f"--- {truncate_text(value)}\n{indent_text(text, '  | ')}"
