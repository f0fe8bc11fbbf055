"""Static parsing of gate commands: wrappers such as `env`, and the scripts of `sh -c`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
_WRAPPER_OPTIONS_WITH_VALUE = {
    "env": ("-u", "--unset", "-C", "--chdir"),
    "timeout": ("-k", "--kill-after", "-s", "--signal"),
    "nice": ("-n",),
    "nohup": (),
    "time": (),
    "exec": (),
}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    |(?P<redirection>(?:\d*[<>]+&?|&>+)[ \t]*[^\s;&|()]*)
    |(?P<operator>&&|\|\||[;&|()`\n])
    |(?P<word>(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\s;&|()`<>'"\\])+)""",
    re.VERBOSE | re.DOTALL,
)


class ScriptCommand(NamedTuple):
    """One simple command of a shell script."""

    argv: list[str]
    terminator: str
    """The operator after the command, such as `&&`. Empty at the end of the script."""


class UnwrappedCommand(NamedTuple):
    """A command without its leading assignments and wrapper programs."""

    argv: list[str]
    variables: dict[str, str]
    """The `NAME=value` assignments before `argv`."""
    has_env_options: bool
    """Whether options of `env` change the directory or environment in other ways."""


def get_program_name(argv: Sequence[str]) -> str:
    """Return the base name of the program, or an empty string for an empty `argv`."""
    return PurePosixPath(argv[0]).name.removesuffix(".exe") if argv else ""


def unwrap_command(argv: Sequence[str]) -> UnwrappedCommand:
    """Return the command that `argv` starts after its assignments and wrappers."""
    words, variables, has_env_options = list(argv), {}, False
    while words:
        program = get_program_name(words)
        if _ASSIGNMENT.match(words[0]):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        elif program in _WRAPPER_OPTIONS_WITH_VALUE:
            del words[0]
            while words and words[0].startswith("-"):
                has_env_options |= program == "env" and words[0] != "--"
                del words[: 2 if words[0] in _WRAPPER_OPTIONS_WITH_VALUE[program] else 1]
            if program == "timeout":
                del words[:1]  # The duration.
        else:
            break
    return UnwrappedCommand(words, variables, has_env_options)


def get_inline_script(argv: Sequence[str]) -> str | None:
    """Return the script of a command such as `bash -ec SCRIPT`, or None for any other command."""
    if get_program_name(argv) not in SHELLS:
        return None
    has_script_option = False
    arguments = iter(argv[1:])
    for argument in arguments:
        if not argument.startswith(("-", "+")):
            return argument if has_script_option else None
        if not argument.startswith("--"):
            has_script_option |= "c" in argument
            if argument.endswith(("o", "O")):
                next(arguments, None)  # As in `-o pipefail`.
    return None


def split_script(script: str) -> list[ScriptCommand]:
    """Return the simple commands of `script`, unquoted, without comments or redirections."""
    commands: list[ScriptCommand] = []
    words: list[str] = []
    for token in _TOKEN.finditer(script.replace("\\\n", "")):
        if token.lastgroup == "word":
            words += shlex.split(token[0])
        elif token.lastgroup == "operator":
            commands.append(ScriptCommand(words, token[0]))
            words = []
    return [*commands, ScriptCommand(words, "")]
