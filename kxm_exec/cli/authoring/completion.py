"""The handler of `kxm completion`."""

import click
from click.shell_completion import get_completion_class

from kxm_exec.cli.framework.output import print_result


def print_completion_script(shell: str) -> None:
    completion_class = get_completion_class(shell)
    assert completion_class
    root_command = click.get_current_context().find_root().command
    script = completion_class(root_command, {}, "kxm", "_KXM_COMPLETE").source()
    print_result(script, script=script)
