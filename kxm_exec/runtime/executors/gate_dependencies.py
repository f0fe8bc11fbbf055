"""Finds the missing dependencies of a gate's command, without running the command."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kxm_compile.rules.shell import (
    SHELLS,
    ScriptCommand,
    get_inline_script,
    get_program_name,
    split_script,
    unwrap_command,
)
from kxm_exec import process
from kxm_exec.runtime.executors.node_packages import needs_packages

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_PYTHON_OPTIONS_WITH_VALUE = ("-W", "-X")
# Only the top-level name is looked up: a submodule's lookup would run its package's code.
_MODULE_PROBE = "import importlib.util as u, sys; sys.exit(0 if u.find_spec(sys.argv[1]) else 42)"
_MODULE_MISSING = 42
_PROBE_TIMEOUT_MS = 10_000
_SCRIPT_SUFFIXES = {"node": (".js", ".mjs", ".cjs", ".ts"), "ruby": (".rb",), "perl": (".pl",)}
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_INSPECTED_PROGRAMS = (*SHELLS, *_SCRIPT_SUFFIXES, *_PACKAGE_MANAGERS, "make")
_INSTALL_COMMAND = re.compile(
    r"\b(install|sync|venv|virtualenv|setup|bootstrap|npm (ci|i))(?=\s|$|\.sh)|\byarn\s*($|[&;])"
)
_INERT_BUILTINS = (":", "true", "false", "echo", "printf", "test", "[", "pwd", "set", "umask")
_OTHER_BUILTINS = re.compile(
    r"\.|!|\{|\[\[|alias|builtin|case|command|declare|eval|exit|export|for|function|hash|if|kill|let"
    r"|local|pushd|read|readonly|return|shift|shopt|source|trap|type|typeset|ulimit|unset|until"
    r"|wait|while|setopt|cd|mapfile|readarray|getopts|enable|popd|dirs|caller|compgen|disown"
)
_GUARDS = ("test", "[", "which")
_EXPANSION = re.compile(r"[$`*?~{]")


class MissingDependency(NamedTuple):
    description: str
    """Completes the sentence "the gate needs ..."."""
    file_name: str | None = None
    """Set for a project file or package script, which a build or an agent may still create."""
    module_name: str | None = None
    """Set for a top-level Python module."""


def installs_dependencies(argv: Sequence[str]) -> bool:
    """Return whether `argv` looks like a command that installs programs or packages."""
    return bool(_INSTALL_COMMAND.search(" ".join(argv)))


def has_known_dependencies(argv: Sequence[str]) -> bool:
    """Return whether `find_missing_dependencies` checks more than `argv[0]`."""
    program = get_program_name(argv)
    is_wrapped = unwrap_command(argv).argv != list(argv)
    return is_wrapped or program in _INSPECTED_PROGRAMS or bool(_PYTHON.fullmatch(program))


def find_missing_dependencies(
    argv: Sequence[str], directory: Path, environment: dict[str, str]
) -> Iterator[MissingDependency]:
    """Yield the dependencies of `argv` that are provably missing in `directory`."""
    command = unwrap_command(argv)
    if command.has_env_options or not command.argv:
        return
    environment = environment | command.variables
    if not process.find_program(command.argv[0], directory, environment):
        yield describe_missing_program(command.argv[0])
        return
    program, arguments = get_program_name(command.argv), command.argv[1:]
    if script := get_inline_script(command.argv):
        # A login shell sets its own PATH.
        if not any(re.fullmatch(r"-[a-z]*[li][a-z]*|--login", option) for option in arguments):
            yield from _check_script(script, directory, environment)
    elif _PYTHON.fullmatch(program):
        yield from _check_python(command.argv, directory, environment)
    elif program in _PACKAGE_MANAGERS:
        yield from _check_package_script(program, arguments, directory, environment)
    elif program == "make" and not any(argument.startswith("-") for argument in arguments):
        if not any((directory / name).exists() for name in ("GNUmakefile", "makefile", "Makefile")):
            yield MissingDependency("a `Makefile`, which does not exist", "Makefile")
    elif program in (*SHELLS, *_SCRIPT_SUFFIXES):
        operands = [
            argument for argument in arguments if not re.fullmatch(r"-[eux]+|--test", argument)
        ]
        if operands and operands[0].endswith(_SCRIPT_SUFFIXES.get(program, "")):
            yield from _check_file(operands[0], directory)


def describe_missing_program(program: str) -> MissingDependency:
    """Return the dependency on `program`, which `find_program` did not find."""
    if "/" in program:
        return MissingDependency(
            f"the program `{program}`, which is not an executable file", program
        )
    return MissingDependency(f"the program `{program}`, which is not on PATH")


def _check_file(name: str, directory: Path) -> Iterator[MissingDependency]:
    is_literal_path = not name.startswith(("-", "+")) and not _EXPANSION.search(name)
    if is_literal_path and not os.path.exists(directory / name):  # noqa: PTH110
        yield MissingDependency(f"the script `{name}`, which does not exist", name)


def _check_script(
    script: str, directory: Path, environment: dict[str, str]
) -> Iterator[MissingDependency]:
    """Check the leading commands, up to the first whose effect on the rest is unknown."""
    may_have_created_files = False
    for argv, terminator in _list_unconditional_commands(script):
        if terminator in ("(", "`", "&"):
            return
        if not argv or argv[0] in _INERT_BUILTINS:
            may_have_created_files |= ">" in script
            continue
        if argv[0] == "cd" and len(argv) == 2 and (directory / argv[1]).is_dir():
            directory /= argv[1]
            continue
        if argv[0] == "export" and not _EXPANSION.search(" ".join(argv)):
            environment = environment | unwrap_command(argv[1:]).variables
            continue
        command = unwrap_command(argv)
        if not command.argv or _OTHER_BUILTINS.fullmatch(command.argv[0]):
            return
        if _EXPANSION.search(" ".join([command.argv[0], *command.variables.values()])):
            return
        for dependency in find_missing_dependencies(argv, directory, environment):
            may_be_created = dependency.file_name or (dependency.module_name and ">" in script)
            if not (may_be_created and may_have_created_files):
                yield dependency
        if installs_dependencies(argv) or "<<" in script:
            return
        may_have_created_files = True


def _list_unconditional_commands(script: str) -> Iterator[ScriptCommand]:
    """Yield the commands before the first `&&` list that has a fallback or starts with a test."""
    and_or_list: list[ScriptCommand] = []
    for command in split_script(script):
        and_or_list.append(command)
        if command.terminator in ("&&", "||", "|"):
            continue
        has_fallback = any(member.terminator == "||" for member in and_or_list)
        has_guard = len(and_or_list) > 1 and get_program_name(and_or_list[0].argv) in _GUARDS
        if has_fallback or has_guard:
            return
        yield from and_or_list
        and_or_list = []


def _check_python(
    argv: list[str], directory: Path, environment: dict[str, str]
) -> Iterator[MissingDependency]:
    index = 1
    while index < len(argv) and re.fullmatch(r"-[bBEIOPqsSuv]+|-[WX].*", argv[index]):
        index += 2 if argv[index] in _PYTHON_OPTIONS_WITH_VALUE else 1
    match argv[index:]:
        case ["-m", module, *_]:
            pass
        case [option, *_] if option.startswith("-m"):
            module = option.removeprefix("-m")
        case operands:
            if operands:
                yield from _check_file(operands[0], directory)
            return
    package = module.partition(".")[0]
    if _EXPANSION.search(package):
        return
    result = process.run_process(
        [*argv[:index], "-B", "-c", _MODULE_PROBE, package],
        cwd=directory,
        environment=environment,
        timeout_ms=_PROBE_TIMEOUT_MS,
    )
    if result.code == _MODULE_MISSING:
        yield MissingDependency(
            f"the module `{package}`, which `{argv[0]}` cannot import", module_name=package
        )


def _check_package_script(
    manager: str, arguments: list[str], directory: Path, environment: dict[str, str]
) -> Iterator[MissingDependency]:
    match [argument for argument in arguments if argument not in ("-s", "--silent")]:
        case ["test" | "t", *rest] if manager != "bun":
            name = "test"
        case ["run" | "run-script", name, *rest] if manager == "npm" or name == "test":
            pass
        case _:
            return
    if name.startswith("-") or _EXPANSION.search(name) or rest[:1] not in ([], ["--"]):
        return  # Options such as `--workspace` or `--if-present` select other scripts.
    ancestors = [directory, *directory.parents]
    package_root = next((path for path in ancestors if (path / "package.json").is_file()), None)
    if package_root is None:
        yield MissingDependency("a `package.json`, which does not exist", "package.json")
        return
    manifest = _read_manifest(package_root / "package.json")
    if manifest is None:
        return
    scripts = manifest.get("scripts") or {}
    script = scripts.get(name)
    if not isinstance(script, str) or "no test specified" in script:
        yield MissingDependency(
            f"the script `{name}`, which is not in `package.json`", "package.json"
        )
        return
    if installs_dependencies([script, str(scripts.get(f"pre{name}", ""))]):
        return
    is_installed = any(
        (path / entry).exists() for path in ancestors for entry in ("node_modules", ".pnp.cjs")
    )
    package_names = [*manifest.get("dependencies", ()), *manifest.get("devDependencies", ())]
    full_script = f"{scripts.get(f'pre{name}', '')}\n{script}"
    if not is_installed and needs_packages(full_script, package_root, package_names):
        yield MissingDependency(f"`node_modules`, which does not exist: run `{manager} install`")
    # Only the outermost script is read, so scripts that call each other cannot recurse.
    elif manager == "npm" and f"pre{name}" not in scripts and "INIT_CWD" not in environment:
        bin_directories = [str(path / "node_modules/.bin") for path in ancestors]
        search_path = os.pathsep.join([*bin_directories, *os.get_exec_path(environment)])
        script_environment = environment | {"PATH": search_path, "INIT_CWD": str(directory)}
        yield from _check_script(script, package_root, script_environment)


def _read_manifest(path: Path) -> dict[str, Any] | None:
    """Return None for an invalid manifest, which is a gate failure that an agent can fix."""
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    is_valid = isinstance(manifest, dict) and all(
        isinstance(manifest.get(key, {}), dict)
        for key in ("scripts", "dependencies", "devDependencies")
    )
    return manifest if is_valid else None
