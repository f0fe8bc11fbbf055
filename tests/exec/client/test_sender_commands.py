"""The commands of senders and operators."""

import json
import shlex

import pytest

from kxm_exec.hub.services.tokens import get_tokens_path
from tests.support import hubs, run_kxm, write_files
from tests.support.hub_commands import (
    FLOW,
    build_agent_environment,
    invoke_command,
    invoke_json_command,
    normalize_output,
    start_run_at_checks,
)

ADMIN_ENVIRONMENT = {"KXM_AUTH_TOKEN": hubs.ADMIN_TOKEN}


def test_start_is_idempotent_and_rejects_changed_payload(hub):
    arguments = ["workflow", "start", "--delivery-id", "café-1", "--payload"]
    first = invoke_json_command(*arguments, {"task": "it"})
    assert (first["definitionId"], first["status"], first["duplicate"]) == ("flow", 202, False)
    write_files(".", {"my payload.json": b'\xef\xbb\xbf{\r\n\t"task": "it"\r\n}\r\n'})
    second = invoke_command(*arguments, "@my payload.json")
    assert second.stdout == f"started workflow {first['runId']}\n"
    failure = invoke_json_command(*arguments, {"task": "another"}, code=1)
    assert (failure["error"], failure["status"]) == ("workflow_start_failed", 409)
    assert "webhook_delivery_conflict" in failure["detail"]


def test_start_accepts_event_name(hub):
    assert invoke_json_command("workflow", "start", "filtered")["status"] == 204
    run_id = invoke_json_command("workflow", "start", "filtered", "--event", "opened")["runId"]
    assert hub.coordinator.get_run(run_id)["event"] == "opened"


@pytest.mark.parametrize(
    ("payload", "expected_message"),
    [
        ("[]", "not an object"),
        ('{"a": NaN}', "JSON has no NaN"),
        ("{'a': 1}", "line 1 column 2"),
        ('{"a": 1,}', "does not allow a trailing comma"),
        ("// An issue\n{}", "does not allow comments"),
        (" ", "it is empty"),
        ("@~$lock.json", "No such file"),
        ("[" * 100_000, "recursion"),
        ("@old.json", "save the file as UTF-8"),
        ("@absent.json", "No such file"),
        ("ops/payload.json", "write @ops/payload.json"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_payload_is_explained(hub, payload, expected_message):
    write_files(".", {"old.json": '{"task": "café"}'.encode("cp1252")})
    failure = invoke_json_command("workflow", "start", "--payload", payload, code=2)
    assert failure["error"] == "invalid_payload" and expected_message in failure["detail"]


@pytest.mark.parametrize("group", ["gate", "workflow"])
def test_signal_is_idempotent(hub, group):
    run_id = start_run_at_checks(hub)
    arguments = [
        group,
        "signal",
        run_id,
        "ci",
        "passed",
        "Passed",
        "GitHub.check:ci=https://ci/?a=b",
    ]
    assert invoke_command(*arguments, "--delivery-id", "d").stdout == "posted signed signal\n"
    repeated = invoke_json_command(*arguments, "--delivery-id", "d")
    assert (repeated["command"], repeated["duplicate"], repeated["deliveryId"]) == (
        "signal",
        True,
        "d",
    )
    evidence = hub.coordinator.get_run(run_id)["stages"][1]["evidence"]
    assert evidence == {"github.check:ci": ["https://ci/?a=b"]}


def test_signal_outcome_is_its_status(hub):
    posted = invoke_json_command(
        "gate", "signal", start_run_at_checks(hub), "ci", "warning", "Flaky"
    )
    assert (posted["ok"], posted["outcome"]) == (True, "warning")


@pytest.mark.parametrize(
    ("arguments", "environment", "expected_message"),
    [
        (["pased", "Passed"], {}, "did you mean `passed`"),
        (["passed", "All", "green"], {}, "not KEY=VALUE"),
        (["passed", "Passed", "a="], {}, "not KEY=VALUE"),
        (["passed", "Passed", "a=1", " A=2"], {}, "`a` is given twice"),
        (["passed", "Passed"], {"KXM_WORKFLOW_ID": None}, "set KXM_WORKFLOW_ID"),
        (
            ["passed", "Passed"],
            {"KXM_WORKFLOW_SIGNAL_SECRET": " "},
            "set KXM_WORKFLOW_SIGNAL_SECRET",
        ),
    ],
)
def test_invalid_signal_is_usage_error(hub, arguments, environment, expected_message):
    command = ["gate", "signal", "run_1", "ci", *arguments]
    assert expected_message in invoke_json_command(*command, code=2, **environment)["detail"]


def test_signal_imports_no_heavy_library(hub):
    write_files(".", {"hub.json": [FLOW]})
    settings = {"KXM_WEBHOOK_WORKFLOWS_FILE": "hub.json", "SIGNAL_SECRET": hubs.SIGNAL_SECRET}
    settings |= {"KXM_WORKFLOW_SIGNAL_SECRET": "overridden", "PYTHONPROFILEIMPORTTIME": "1"}
    result = run_kxm(
        "gate", "signal", start_run_at_checks(hub), "ci", "failed", "Failed", env=settings
    )
    assert result.stdout == "posted signed signal\n"
    imported = {command_line.split("|")[-1].strip() for command_line in result.stderr.splitlines()}
    heavy_modules = "networkx jsonschema jsonschema_rs yaml lark jinja2 aiohttp asyncio psutil"
    assert "click" in imported and not imported.intersection(heavy_modules.split())


def test_dry_run_changes_nothing(hub):
    run_id = start_run_at_checks(hub)
    runs_before = hub.coordinator.get("/workflows").body
    for command_line, expected_prefix in [
        ("workflow start", "would start workflow flow\n"),
        (f"gate signal {run_id} ci failed Failed", "would post signed signal\n"),
        (f"gate degrade {run_id} checks --requirement a --reason b", "would approve"),
        (f"workflow cancel {run_id}", "would cancel"),
        (f"workflow export {run_id}", "would export"),
    ]:
        assert invoke_command(
            "--dry-run", *command_line.split(), **ADMIN_ENVIRONMENT
        ).stdout.startswith(expected_prefix)
    assert hub.coordinator.get("/workflows").body == runs_before
    assert not (hub.directory / ".kxm/assets").exists()


def test_degrade_requires_admin_token(hub):
    hub.register_agent("alpha")
    hub.register_agent("beta")
    run_id = hub.start_run(definition="reviewed")
    arguments = [
        "gate",
        "degrade",
        run_id,
        "review",
        "--requirement",
        "review",
        "--reason",
        "Beta is away",
    ]
    assert (
        "review (0 of 2 replies, from alpha, beta)"
        in invoke_command("workflow", "get", run_id).stdout
    )
    assert invoke_json_command(*arguments, code=2)["error"] == "admin_token_missing"
    failure = invoke_json_command(*arguments, code=1, KXM_AUTH_TOKEN=hubs.PROJECT_TOKEN)
    assert (failure["error"], failure["status"]) == ("workflow_degradation_failed", 401)
    assert (
        invoke_command(*arguments, **ADMIN_ENVIRONMENT).stdout
        == "approved configured degraded quorum\n"
    )
    repeated = invoke_json_command(*arguments, **ADMIN_ENVIRONMENT)
    assert (repeated["summary"], repeated["duplicate"]) == (
        "degraded quorum was already approved",
        True,
    )
    assert "review (0 of 1 replies" in invoke_command("workflow", "get", run_id).stdout


def test_saved_admin_token_is_used_only_by_local_operator(hub):
    write_files(
        get_tokens_path().parent,
        {get_tokens_path().name: {"admin": hubs.ADMIN_TOKEN, "projects": {}}},
    )
    run_id = hub.start_run()
    arguments = ["workflow", "cancel", run_id, "--reason", "A duplicate"]
    for environment in (
        build_agent_environment(hub.coordinator),
        {"KXM_SERVER_URL": "https://hub.invalid"},
    ):
        failure = invoke_json_command(*arguments, "--dry-run", code=2, **environment)
        assert failure["error"] == "admin_token_missing"
    assert invoke_command(*arguments).stdout == f"cancelled workflow {run_id}\n"
    output = invoke_command("workflow", "get", run_id).stdout
    assert "failed: operator_cancel; 0 of 2 stages passed" in output


def test_get_and_list_show_run_status(hub):
    run_id = hub.start_run(delivery="d-1")
    hub.coordinator.post_checkpoint(
        run_id, "build", "failed", summary="It broke:\n\x1b[2J sk-abcdefgh1234"
    )
    hub.coordinator.post_checkpoint(run_id, "build", evidence={"changed files": "a.py"})
    hub.coordinator.post_wait(run_id, "checks")
    output = invoke_command("workflow", "get", run_id).stdout
    assert normalize_output(output).splitlines() == [
        "workflow RUN",
        "  definition   flow, in project product",
        "  status       waiting: checks waits for ci",
        "  coordinator  coordinator",
        "  started      TIME, by delivery d-1",
        "  updated      TIME",
        "",
        "  STAGE   STATUS   ATTEMPTS  SUMMARY",
        "  build   passed   2 of 3    Done.",
        "  checks  waiting  0 of 3",
        "",
        "checks, attempt 1 of 3",
        "  instructions      Work on checks.",
        "  missing evidence  github.check:ci",
        "  waiting for       ci: Waiting.",
        "  fails at          TIME",
        "  to answer         KXM_WORKFLOW_ID=flow kxm gate signal RUN ci passed SUMMARY"
        " github.check:ci=VALUE",
        "",
        "journal",
        r"  TIME  error  build  build: It broke: \x1b[2J [redacted]",
    ]
    count_line, _, row = normalize_output(invoke_command("workflow", "list").stdout).splitlines()
    assert (count_line, row) == (
        "1 workflow(s)",
        "RUN  flow        waiting  TIME  checks waits for ci",
    )
    suggested_command = shlex.split(output.partition("to answer")[2].splitlines()[0])
    assert invoke_json_command(*suggested_command[2:])["completed"]


def test_runs_are_read_from_workspace_or_from_hub_under_worker(hub):
    run_id, workspace_option = hub.start_run(), ["--workspace", "elsewhere"]
    assert invoke_json_command("workflow", "get", "run_1", code=1)["error"] == "workflow_not_found"
    assert (
        invoke_json_command("workflow", "list", *workspace_option, code=1)["error"]
        == "state_unavailable"
    )
    for arguments in ["list"], ["get", run_id]:
        remote = invoke_json_command(
            "workflow", *arguments, *workspace_option, **build_agent_environment(hub.coordinator)
        )
        assert remote == invoke_json_command("workflow", *arguments)


def test_export_is_confined_to_assets_directory(hub, tmp_path_factory):
    run_id, assets = hub.start_run(), hub.directory / ".kxm/assets"
    output = assets / "retrospectives" / f"{run_id}.json"
    assert invoke_command("workflow", "export", run_id).stdout == f"exported {output}\n"
    assert json.loads(output.read_bytes())["reviewDecision"] == "proposed"
    write_files(
        ".",
        {
            "saved.json": invoke_json_command("workflow", "get", run_id),
            "invalid.json": {"run": {"id": run_id}},
        },
    )
    repeated = invoke_json_command(
        "workflow", "export", run_id, "--input", "saved.json", "--out-dir", assets / "x"
    )
    assert repeated["mdPath"] == str(assets / "x" / f"{run_id}.md")
    (assets / "link").symlink_to(tmp_path_factory.mktemp("outside"))
    for arguments, code, error in [
        ([run_id, "--out-dir", assets / "link"], 2, "output_outside_workspace_assets"),
        ([run_id, "--out-dir", assets / ".."], 2, "output_outside_workspace_assets"),
        ([run_id, "--input", "absent.json"], 1, "snapshot_missing"),
        ([run_id, "--input", "invalid.json"], 1, "snapshot_invalid"),
        (["run_2", "--input", "saved.json"], 1, "run_id_mismatch"),
    ]:
        assert invoke_json_command("workflow", "export", *arguments, code=code)["error"] == error
    write_files(".", {"empty.json": ""})
    failure = invoke_json_command("workflow", "export", run_id, "--input", "empty.json", code=2)
    assert failure["detail"] == "--input must be a file that contains a JSON object: it is empty"


def test_signal_key_is_not_redacted_when_variable_contains_it(hub):
    run_id = start_run_at_checks(hub, waiting=False)
    hub.coordinator.post_wait(run_id, "checks", "github-pr-42-checks")
    for arguments in ["list"], ["get", run_id]:
        output = invoke_command("workflow", *arguments, SIGNAL_KEY="github-pr-42-checks").stdout
        assert "waits for github-pr-42-checks" in output
