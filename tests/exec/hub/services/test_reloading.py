"""What a reload reports, and that a truncated file does not remove every definition."""

import json

import pytest

from tests.support import build_hub_definition, build_stage
from tests.support.hub_commands import invoke_command, invoke_json_command
from tests.support.hubs import ADMIN_TOKEN, start_hub_thread


@pytest.mark.parametrize("content", ["", "[]"])
def test_an_empty_file_leaves_the_definitions_in_force(working_directory, content):
    definitions = [build_hub_definition(build_stage("work"))]
    path = working_directory / "hub.json"
    path.write_text(json.dumps(definitions))
    settings = {"KXM_WEBHOOK_WORKFLOWS": "", "KXM_WEBHOOK_WORKFLOWS_FILE": str(path)}
    with start_hub_thread(working_directory, definitions, **settings) as hub:
        hub.register_agent()
        path.write_text(content)
        result = invoke_command("hub", "reload", KXM_SERVER_URL=hub.url, KXM_AUTH_TOKEN=ADMIN_TOKEN)
        assert result.exit_code == 1
        assert "the previous definitions remain in force" in result.output
        assert hub.deliver_webhook().status == 202


@pytest.mark.parametrize("field", ["secretEnv", "signalSecretEnv"])
def test_a_new_secret_alone_is_reported_as_a_change(working_directory, field):
    stage = build_stage("work")
    definitions = [
        build_hub_definition(stage, **{field: "ROTATED"}),
        build_hub_definition(stage, id="other"),
    ]
    with start_hub_thread(working_directory, definitions, KXM_SECRETS_DIR=".") as hub:
        admin = {"KXM_SERVER_URL": hub.url, "KXM_AUTH_TOKEN": ADMIN_TOKEN}
        (working_directory / "ROTATED").write_text("the-rotated-secret-for-tests")
        commands = [("--dry-run", "hub", "reload"), ("hub", "reload"), ("hub", "reload")]
        changes = [invoke_json_command(*command, **admin)["changed"] for command in commands]
    assert changes == [["flow"], ["flow"], []]
