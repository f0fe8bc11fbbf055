"""Suggestions for unknown command names."""

import pytest
from click.testing import CliRunner

from kxm_exec.cli.root import kxm as root_command


@pytest.mark.parametrize(
    ("command_line", "expected_suggestion"),
    [
        ("lnit", "`kxm lint`"),
        ("validate", "`kxm gate validate`"),
        ("status", "`kxm runs status`"),
        ("resume", "`kxm runs drive`"),
        ("runs resume", "`kxm runs drive`"),
        ("hub status", "`kxm hub view`"),
        ("start", "`kxm hub start` or `kxm workflow start`"),
        ("runs help", "`kxm runs --help`"),
        ("version", "`kxm --version`"),
        ("zebra", None),
    ],
)
def test_unknown_command_gets_a_suggestion(command_line, expected_suggestion):
    result = CliRunner().invoke(root_command, command_line.split(), prog_name="kxm")
    hint = f" Did you mean {expected_suggestion}?" if expected_suggestion else ""
    assert result.exit_code == 2
    assert result.stderr.endswith(f"No such command '{command_line.split()[-1]}'.{hint}\n")
