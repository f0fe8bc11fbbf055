"""Reports environment variable references in fields that no shell expands."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_warning
from kxm_compile.model.project import GATES_FILE, HARNESSES_FILE, Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.masking import is_variable_name
from kxm_compile.rules.shell import SHELLS

_REFERENCE = r"""(?x)
    (?= [$%{<] | (?i: (?:process\.)? env [.:] | secrets\. | os\.environ ) )
    [$%{(<\s]* (?i: (?:process\.)? env [.:] | secrets\. | os\.environ \[ ["'] )?
    ([A-Za-z_]\w*) (?: :?[-?] [^}]* )? [%})>\]"'\s]*
"""
_SHELL_SYNTAX = r"(?:^|=)(\$[A-Z_][A-Z0-9_]+|\$\{[A-Z_]\w*\}|%[A-Z_]\w+%)(?:/|$)|^(&&|\|\|?|2>&1)$"
_SHELLS = frozenset((*SHELLS, "fish", "cmd", "pwsh", "powershell"))


def parse_variable_reference(text: str) -> str | None:
    """Return `NAME` from `$NAME`, `${NAME}`, `%NAME%`, `env:NAME` and the like, or else None."""
    match = re.fullmatch(_REFERENCE, text)
    return match[1] if match else None


def check_secret_variables(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each secret variable, such as `secretEnv`, that is not a plain name."""
    for field in ("secretEnv", "signalSecretEnv", "previousSecretEnv", "previousSignalSecretEnv"):
        location = workflow.document.locate_value(*workflow.graph.key_path, field)
        value = workflow.document.get(*location.key_path)
        if not value or value.isidentifier():
            continue
        name = parse_variable_reference(value)
        if name is None and re.fullmatch(r"[\w.-]+", value):
            continue  # A shell cannot export such a name, but a container runtime can.
        hint, fix = "write only the variable name, without `$`, `%`, braces or a value", None
        # Any other text may be a pasted secret, which is never printed.
        if name and is_variable_name(name):
            hint, fix = f'write `"{field}": "{name}"`', Fix((Edit(location, name),), safe=False)
        yield build_warning(
            "secret_variable_malformed",
            f"`{field}` takes a variable name and is not expanded, so the hub finds no secret",
            location,
            help=hint,
            fix=fix,
        )


def check_arguments(project: Project) -> Iterator[Finding]:
    """Yield a warning for each gate or harness command that has shell syntax and no shell."""
    for file, section in ((GATES_FILE, "gates"), (HARNESSES_FILE, "harnesses")):
        if document := project.documents.get(file):
            for name, definition in document.data[section].items():
                yield from _check_command(definition, document.locate_value(section, name))


def _check_command(definition: dict[str, Any], location: Location) -> Iterator[Finding]:
    programs = {PurePosixPath(str(argument)).stem for argument in definition.get("argv", ())}
    if not _SHELLS.isdisjoint(programs):
        return
    for field in ("argv", "readArgv", "writeArgv", "hubArgv"):
        for index, argument in enumerate(definition.get(field, ())):
            if isinstance(argument, str) and (match := re.search(_SHELL_SYNTAX, argument)):
                yield build_warning(
                    "argument_not_expanded",
                    f"`{location.key_path[-1]}` passes `{match[1] or match[2]}` to its program "
                    "as literal text: no shell runs the command",
                    location.document.locate_value(*location.key_path, field, index),
                    help='run it in a shell, as in `argv: [sh, -c, "COMMAND"]`',
                )
                return
