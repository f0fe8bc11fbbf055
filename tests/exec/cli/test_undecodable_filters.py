"""A filter that is not UTF-8 is a usage error, and never reaches a store."""

import pytest

from tests.support.hub_commands import invoke_command


@pytest.mark.parametrize(
    "command",
    [
        "runs list --workflow",
        "runs stats",
        "workflow list --subject",
        "workflow list --definition",
        "workflow stats",
        "hub deliveries --definition",
    ],
)
def test_an_undecodable_filter_is_rejected(working_directory, command):
    result = invoke_command(*command.split(), "caf\udce9")
    assert result.exit_code == 2 and "it is not UTF-8 text" in result.output
