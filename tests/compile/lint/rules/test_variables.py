"""Variable references and shell syntax that nothing expands."""

import json

import pytest

from tests.compile.lint.helpers import (
    GATES,
    PROJECT,
    apply_fixes,
    get_diagnostics,
    write_hub,
)
from tests.support import (
    write_files,
)


@pytest.mark.parametrize("field", ["secretEnv", "signalSecretEnv"])
@pytest.mark.parametrize(
    "value",
    [
        *("$NAME", "${NAME}", "%NAME%", "$(NAME)", "$env:NAME", "env:NAME", "${env:NAME}"),
        *("${NAME:-x}", "{{ NAME }}", "${{ secrets.NAME }}", "process.env.NAME", "<NAME>"),
    ],
)
def test_a_variable_reference_is_replaced_with_its_name(tmp_path, field, value):
    path = write_hub(tmp_path, **{field: value})
    (diagnostic,) = get_diagnostics(path, "secret_variable_malformed")
    assert diagnostic.help == f'write `"{field}": "NAME"`'
    apply_fixes(path, "--unsafe-fixes")
    assert json.loads(path.read_text())[0][field] == "NAME"


@pytest.mark.parametrize("value", ["$hunter2hunter2", "NAME=hunter2hunter2", "hunter2+hunter2=="])
def test_a_pasted_secret_is_reported_and_not_printed(tmp_path, value):
    (diagnostic,) = get_diagnostics(
        write_hub(tmp_path, secretEnv=value), "secret_variable_malformed"
    )
    assert "hunter2" not in repr(diagnostic)


@pytest.mark.parametrize(
    ("argv", "count"),
    [
        (["make", "$TARGET"], 1),
        (["make", "--directory=${HOME}/src"], 1),
        (["make", "&&", "make", "test"], 1),
        (["sh", "-c", "$TARGET"], 0),
        (["awk", "{print $NF}"], 0),
    ],
)
def test_shell_syntax_needs_a_shell(tmp_path, argv, count):
    write_files(tmp_path, PROJECT | {".kxm/gates.yaml": f"{GATES}    argv: {json.dumps(argv)}\n"})
    assert len(get_diagnostics(tmp_path, "argument_not_expanded")) == count
