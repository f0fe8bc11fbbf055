import json

import pytest

from kxm_compile.base.errors import UsageError
from kxm_exec.client.secrets import find_signal_secret, find_start_secret

VARIABLES = {
    "KXM_WORKFLOW_SECRET": "plain start",
    "KXM_WORKFLOW_SIGNAL_SECRET": "plain signal",
    "START": " named start\n",
    "SIGNAL": "named signal",
}


def build_inline_environment(**fields):
    return VARIABLES | {"KXM_WEBHOOK_WORKFLOWS": json.dumps([{"id": " flow ", **fields}])}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (VARIABLES, ("plain start", "plain signal")),
        (
            build_inline_environment(secretEnv="START", signalSecretEnv="SIGNAL"),
            ("named start", "named signal"),
        ),
        (build_inline_environment(secretEnv="START"), ("named start", "named start")),
        (build_inline_environment(secret="literal", signalSecret="other"), ("literal", "other")),
    ],
)
def test_definition_secret_takes_precedence(environment, expected):
    assert (
        find_start_secret("flow", environment),
        find_signal_secret("flow", environment),
    ) == expected


def test_definitions_file_may_have_byte_order_mark(tmp_path):
    path = tmp_path / "my flows.json"
    path.write_bytes(b'\xef\xbb\xbf[\r\n\t{"id": "flow", "secretEnv": "START"}\r\n]')
    environment = VARIABLES | {"KXM_WEBHOOK_WORKFLOWS_FILE": str(path)}
    assert find_start_secret("flow", environment) == "named start"


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({}, "set KXM_WORKFLOW_SIGNAL_SECRET"),
        (build_inline_environment(secretEnv="START", signalSecretEnv="UNSET"), "set UNSET"),
        (build_inline_environment(id="flaw"), "did you mean `flaw`"),
        (build_inline_environment(secretEnv=7), "no usable `secretEnv`"),
        ({"KXM_WEBHOOK_WORKFLOWS": "schema: kxm.workflow.v1"}, "must be a JSON array"),
        (build_inline_environment() | {"KXM_WEBHOOK_WORKFLOWS_FILE": "x.json"}, "unset one"),
    ],
)
def test_missing_secret_error_names_setting(environment, message):
    with pytest.raises(UsageError, match=message):
        find_signal_secret("flow", environment)
