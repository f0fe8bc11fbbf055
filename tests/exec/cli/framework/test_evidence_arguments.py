"""The `KEY=VALUE` parser of both planes."""

import pytest

from kxm_compile.base.errors import UsageError
from kxm_exec.cli.framework.evidence_arguments import parse_evidence_arguments


def test_values_are_trimmed_and_grouped_by_key():
    arguments = ["prUrl=https://example.test/?a=b", " note = first ", "note=second"]
    assert parse_evidence_arguments(arguments) == {
        "prUrl": ["https://example.test/?a=b"],
        "note": ["first", "second"],
    }


@pytest.mark.parametrize("argument", ["hunter2", "=hunter2", "hunter2=", "hunter2= "])
def test_invalid_argument_is_identified_by_position_only(argument):
    with pytest.raises(UsageError, match="evidence 2 is not KEY=VALUE") as exception_info:
        parse_evidence_arguments(["key=value", argument])
    assert "hunter2" not in str(exception_info.value)
