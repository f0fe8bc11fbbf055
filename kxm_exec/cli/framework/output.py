"""Prints a command's result as text or as JSON, and defines the exit codes."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, TextIO

import click

from kxm_compile.base.terminal import escape_ci_commands
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.cli.framework.options import is_json_output

RESULT_SCHEMA = "kxm.cli-result.v1"


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    TIMED_OUT = 4


def print_result(text: str, /, *, ok: bool = True, **fields: Any) -> None:
    """Print `text`, or under `--json` one object with `ok` and `fields`.

    A field that is an iterator is streamed as an array, with one item in memory at a time.
    """
    if is_json_output():
        print_json_result(click.get_current_context(), ok, text, fields)
    elif text:
        click.echo(escape_ci_commands(text))


def print_json_result(
    context: click.Context | None, ok: bool, text: str, fields: Mapping[str, Any]
) -> None:
    """Print the result object of the command in `context`. Only gate results include `text`."""
    command_names = context.command_path.split()[1:] if context else []
    name = " ".join(command_names)
    if context:
        name = context.meta.get("json_name") or name
    result = {"schema": RESULT_SCHEMA, "ok": ok, "command": name}
    if command_names[:1] == ["gate"]:
        result |= _build_worker_fields(name, ok, text)
    result.update(fields)
    sys.stdout.writelines(map(escape_ci_commands, _encode_json_chunks(result)))
    sys.stdout.flush()


def is_color_enabled(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def is_interactive() -> bool:
    """Return whether the command may prompt the user at a terminal."""
    return not is_json_output() and sys.stdout.isatty() and bool(sys.stdin) and sys.stdin.isatty()


def _encode_json_chunks(result: Mapping[str, Any]) -> Iterator[str]:
    separator = "{"
    for key, value in result.items():
        yield f"{separator}{json.dumps(key)}: "
        separator = ", "
        if isinstance(value, Iterator):
            yield from _encode_array_chunks(value)
        else:
            yield json.dumps(value)
    yield "}\n"


def _encode_array_chunks(items: Iterator[Any]) -> Iterator[str]:
    yield "["
    separator = ""
    for item in items:
        yield separator + json.dumps(item)
        separator = ", "
    yield "]"


def _build_worker_fields(name: str, ok: bool, text: str) -> dict[str, Any]:
    """Gates use the worker result schema, so that a coordinator parses both in the same way."""
    return {
        "schema": "kxm.worker-result.v1",
        "worker": {"schema": "kxm.worker.v1", "kind": "gate", "driver": "code", "name": name},
        "createdAt": format_iso(now_ms()),
        "outcome": "passed" if ok else "failed",
        "summary": text,
    }
