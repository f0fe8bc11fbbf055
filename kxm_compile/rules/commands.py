"""Detects gate commands that discard changes. They load, but the Runtime does not run them.

This check catches accidents and is not a sandbox: script files are not read.
"""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from kxm_compile.rules.shell import (
    get_inline_script,
    get_program_name,
    split_script,
    unwrap_command,
)

_GIT_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree")
_SHELL_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{", "command")
_XARGS_OPTIONS_WITH_VALUE = (
    *("-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s"),
    *("--arg-file", "--delimiter", "--max-args", "--max-procs", "--max-chars"),
)
_CHECKOUT_ROOT_PATHS = ("*", ".", ".git")


def find_destructive_command(argv: Sequence[str]) -> str | None:
    """Return the destructive command that `argv` runs, such as `git reset --hard`, or None."""
    return _check_command(argv, script_directory=None)


def _check_command(argv: Sequence[str], script_directory: str | None) -> str | None:
    """`script_directory` is relative to the checkout root, or None outside a script."""
    argv = unwrap_command(argv).argv
    if script := get_inline_script(argv):
        return _check_script(script, script_directory or ".")
    arguments = argv[1:]
    match get_program_name(argv):
        case "rm" if _is_forced_recursive(arguments):
            # In a script, `rm -rf` is the usual way to clear a build directory.
            if script_directory is None or _includes_checkout_root(arguments, script_directory):
                return "rm -rf"
        case "git":
            return _find_destructive_git_command(arguments)
        case "xargs":
            command = _skip_options(arguments, _XARGS_OPTIONS_WITH_VALUE)
            return _check_command(command, script_directory)
    return None


def _check_script(script: str, start_directory: str) -> str | None:
    directory, previous_terminator = start_directory, ""
    for command in split_script(script):
        if not command.argv and command.terminator in ("\n", "("):
            continue
        argv = list(dropwhile(_SHELL_KEYWORDS.__contains__, command.argv))
        if description := _check_command(argv, directory):
            return description
        # Only the commands that `&&` chains to a `cd` are certain to run in its directory.
        if command.terminator not in ("&&", "|"):
            directory = start_directory
        elif argv[:1] in (["cd"], ["pushd"], ["popd"]):
            is_certain = command.terminator == "&&" and previous_terminator not in ("||", "|")
            directory = _resolve_directory(directory, argv[1:]) if is_certain else "."
        previous_terminator = command.terminator
    return None


def _resolve_directory(directory: str, cd_arguments: list[str]) -> str:
    """Return the directory after `cd`. A target that is not a literal path may be the root."""
    if len(cd_arguments) != 1 or cd_arguments[0].startswith(("-", "~")) or "$" in cd_arguments[0]:
        return "."
    target = posixpath.normpath(posixpath.join(directory, cd_arguments[0]))
    return "." if target.startswith("..") else target


def _is_forced_recursive(arguments: list[str]) -> bool:
    return _has_flag(arguments, "rR", "--recursive") and _has_flag(arguments, "f", "--force")


def _includes_checkout_root(paths: list[str], directory: str) -> bool:
    for path in filter(None, paths):
        resolved_path = posixpath.normpath(posixpath.join(directory, path.replace("$PWD", ".")))
        if resolved_path in _CHECKOUT_ROOT_PATHS:
            return True
    return False


def _skip_options(arguments: list[str], options_with_value: Sequence[str]) -> list[str]:
    while arguments and arguments[0].startswith("-"):
        arguments = arguments[2 if arguments[0] in options_with_value else 1 :]
    return arguments


def _find_destructive_git_command(arguments: list[str]) -> str | None:
    match _skip_options(arguments, _GIT_OPTIONS_WITH_VALUE):
        case ["reset", *options] if "--hard" in options:
            return "git reset --hard"
        case ["clean", *options] if _has_flag(options, "f", "--force"):
            return "git clean -f"
        case ["checkout", *options] if "--" in options:
            return "git checkout --"
        case ["checkout", *options] if "." in options:
            return "git checkout ."
        case ["checkout" | "switch" as command, *options] if (
            "-f" in options or "--force" in options
        ):
            return f"git {command} --force"
        case ["restore", *options] if "." in options or "*" in options:
            return "git restore ."
    return None


def _has_flag(arguments: list[str], short_options: str, long_option: str) -> bool:
    """Return whether a flag is set: alone, in a cluster such as `-rf`, or as `long_option`."""
    return any(
        argument == long_option
        if argument.startswith("--")
        else not set(short_options).isdisjoint(argument)
        for argument in takewhile(lambda argument: argument != "--", arguments)
        if argument.startswith("-")
    )
