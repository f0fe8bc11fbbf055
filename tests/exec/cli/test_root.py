"""The command tree and its global options."""

import inspect
import re
import subprocess
import sys

import click

from kxm_compile import __version__
from kxm_exec.cli.framework.commands import Command, import_reference
from kxm_exec.cli.root import kxm as root_command
from tests.support import run_kxm


def iterate_commands(command):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from iterate_commands(command.get_command(context, name))


def test_each_handler_accepts_the_parameters_of_its_declaration():
    commands = [
        command
        for command in iterate_commands(root_command)
        if isinstance(command, Command) and command.handler
    ]
    assert len(commands) > 25
    for command in commands:
        names = [parameter.name for parameter in command.params if parameter.expose_value]
        signature = inspect.signature(import_reference(command.handler))
        signature.bind(**dict.fromkeys(names))  # Raises TypeError on a mismatch.


def test_help_imports_no_handler():
    script = "import sys; from kxm_exec.cli.root import kxm; import click;"
    script += "kxm.get_help(click.Context(kxm)); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    leaf_names = {
        name.split(".")[3] for name in modules if re.fullmatch(r"kxm_exec\.cli\.\w+\.\w+", name)
    }
    assert "commands" in leaf_names
    assert [
        name for name in leaf_names if not re.search("(commands?|options|durations)$", name)
    ] == []


def test_version_option_prints_the_version():
    assert run_kxm("--version").stdout == f"kxm-toolkit {__version__}\n"


def test_bash_completes_command_names():
    script = 'eval "$(kxm completion bash)"; COMP_WORDS=(kxm gate va); COMP_CWORD=2;'
    script += ' _kxm_completion kxm; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script], text=True) == "validate\n"


def test_workspace_path_of_an_unknown_user_is_not_expanded():
    result = run_kxm("workflow", "list", env={"KXM_WORKSPACE_DIR": "~no-such-user/kxm"})
    assert (result.returncode, "there is no hub store" in result.stderr) == (1, True)
