"""Formats a rule's example and repair as listings, for `kxm explain` and the rules page."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import PurePath
from typing import NamedTuple

from kxm_compile.catalog import Rule, load_bases
from kxm_compile.catalog.examples import FILL_PLACEHOLDER, Example, ExampleFile

COMMANDS = {"validate": ("gate", "validate"), "lint": ("lint",), "test": ("test",)}


class Listing(NamedTuple):
    """A caption with an optional code block."""

    caption: str
    text: str = ""
    language: str = ""


def list_arguments(rule: Rule, example: Example) -> list[str]:
    """Return the arguments of `kxm` that print the finding of `rule` for `example`."""
    options = ["--show-notes"] if rule.severity == "note" and rule.command == "lint" else []
    return [*COMMANDS[rule.command], *options, *example.args]


def format_command_line(rule: Rule, example: Example) -> str:
    """Return the shell command that runs `example`, with its environment variables."""
    assignments = [f"{name}={shlex.quote(value)}" for name, value in example.env.items()]
    return " ".join([*assignments, shlex.join(["kxm", *list_arguments(rule, example)])])


def list_failing_files(rule: Rule) -> Iterator[Listing]:
    """Yield the failing example's files, omitting the unchanged files of a multi-file base."""
    base = load_bases()[rule.base].files if rule.base else {}
    for name, file in rule.example.files.items():
        if file != base.get(name) or len(base) == 1:
            yield build_listing(name, file)
    for name in base:
        if name not in rule.example.files:
            yield Listing(f"`{name}` does not exist.")


def list_repairs(rule: Rule) -> Iterator[Listing]:
    """Yield a listing for each file or command that the repair changes."""
    before, after = rule.example.files, rule.repair.files
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if new is None:
            yield Listing(f"Remove `{name}`.")
        elif old and old != new and _is_plain_text(old) and _is_plain_text(new):
            yield Listing(f"In `{name}`:", _format_diff(old.text, new.text), "diff")
        elif old != new:
            yield build_listing(name, new)
    command = format_command_line(rule, rule.repair)
    if command != format_command_line(rule, rule.example):
        yield Listing("Run:", command, "sh")


def build_listing(name: str, file: ExampleFile) -> Listing:
    """Return the listing of `file`, whose path is `name`."""
    if file.link:
        return Listing(f"`{name}` is a symlink to `{file.link}`.")
    if not file.text.strip():
        return Listing(f"`{name}` is empty.")
    caption = f"`{name}`"
    if file.encoding != "utf-8":
        caption += f", encoded as {file.encoding}"
    if file.times:
        caption += f", where `{FILL_PLACEHOLDER}` is {file.fill!r} repeated {file.times:,} times"
    return Listing(f"{caption}:", file.text.strip("\n"), PurePath(name).suffix.lstrip("."))


def _is_plain_text(file: ExampleFile) -> bool:
    return file == ExampleFile(file.text)


def _format_diff(old: str, new: str) -> str:
    """Return a unified diff without its three header lines, and with `...` between hunks."""
    lines = list(unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))[3:]
    return "\n".join(" ..." if line.startswith("@@") else line for line in lines)
