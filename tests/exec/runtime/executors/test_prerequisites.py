"""A run's prerequisites: routes, harnesses, gate programs and secrets."""

import os
from pathlib import Path

import pytest

from kxm_compile import KxmError
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import build_step
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_agent,
    build_gate_registry,
    build_harnesses,
    build_model,
    build_panel,
    build_requirement,
    commit_all,
    get_status_and_reason,
)

SECRET = 'hunter2-"quoted"-value'
GRANT = {"ref": "deploy-key", "as": "DEPLOY"}
GRANT_FILES = {".kxm/agents/writer.yaml": build_agent(secrets=[{"ref": "deploy-key"}])}


def test_all_missing_prerequisites_are_reported_together_and_nothing_is_stored(project):
    absent_gate = {"kind": "command", "argv": ["no-such-tool"], "timeoutMs": 1}
    project.write_workflow(
        build_step("a", {"passed": "b"}, agent="alpha"),
        build_step("b", {"passed": "c"}, repositories=WRITE_ACCESS, secrets=[GRANT]),
        build_step("c", {"passed": "d"}, agent="beta"),
        build_step(
            "d",
            {"passed": "e"},
            model={"profile": "c"},
            requiredEvidence=[build_requirement("x", "gate")],
        ),
        build_step("e", {"passed": "f"}, "gate", gate="later"),
        build_step("f", GATE_TO_TERMINAL, "gate", gate="absent"),
        files={
            **GRANT_FILES,
            ".kxm/agents/alpha.yaml": {"schema": "kxm.agent.v1", "purpose": "Has no role."},
            ".kxm/agents/beta.yaml": build_agent(tools={"deny": ["bash"]}),
            ".kxm/models/c.yaml": build_model("other", "south", harness="grok"),
            ".kxm/harnesses.yaml": build_harnesses(readArgv=["--read"]),
            ".kxm/gates.yaml": build_gate_registry(later={"kind": "reserved"}, absent=absent_gate),
        },
    )
    error = project.run_json("run", exit_code=1)
    actual = [(*entry["steps"], entry["message"]) for entry in error["prerequisites"]]
    expected = [
        ("a", "it has no `role`"),
        ("b", "no writing mode"),
        ("b", "KXM_SECRET_DEPLOY_KEY"),
        ("c", "cannot enforce"),
        ("d", "no harness `grok`"),
        ("e", "`reserved`"),
        ("f", "`no-such-tool`, which is not on PATH"),
        ("d", "cannot pass"),
    ]
    assert len(actual) == len(expected)
    for (actual_step_id, message), (step_id, expected_text) in zip(actual, expected, strict=True):
        assert actual_step_id == step_id and expected_text in message
    assert list(Path(os.environ["KXM_STATE_HOME"]).iterdir()) == []
    assert project.run_kxm("run", "--simulated").returncode == 0


@pytest.mark.parametrize("command", ["rm -rf api", "git reset --hard"])
def test_destructive_gate_is_rejected(project, command):
    destructive_gate = {"kind": "command", "argv": command.split(), "timeoutMs": 1000}
    project.write_workflow(
        build_step("a", GATE_TO_TERMINAL, "gate", gate="cleanup"),
        files={".kxm/gates.yaml": build_gate_registry(cleanup=destructive_gate)},
    )
    with pytest.raises(KxmError, match=r"a: gate `cleanup` runs .* discard") as error:
        project.start_run()
    assert error.value.code == "run_prerequisites_missing"
    assert project.start_run(trace="").drive() == "completed"


@pytest.mark.parametrize("model_fields", [{"status": "retired"}, {"permissions": ["read-only"]}])
def test_unusable_route_is_skipped(project, model_fields):
    files = {".kxm/models/a.yaml": build_model("small", "north", **model_fields)}
    run = project.run_workflow(build_step("a", TO_TERMINAL, repositories=WRITE_ACCESS), files=files)
    assert run.history.current_attempt.calls[0].model == "b"


def test_distinct_routes_must_be_admitted(project):
    review = build_panel(
        "a", TO_TERMINAL, agents=("alpha", "beta"), assignments={"distinctBy": ["provider"]}
    )
    with pytest.raises(KxmError, match="its own `provider`"):
        project.run_workflow(
            review, files={".kxm/models/c.yaml": build_model("other", "south", status="candidate")}
        )


@covers_fields("secrets")
def test_secret_is_passed_only_to_its_step_and_masked_everywhere(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_DEPLOY_KEY", SECRET)
    monkeypatch.setenv("KXM_SECRET_OTHER", "other-secret")
    monkeypatch.setenv("KXM_AUTH_TOKEN", "hub-token")
    escape_quotes = r"""sed 's/"/\\"/g'"""
    leak_script = 'env > "$OUT/$KXM_STEP.env"; cat "$OUT/a.env" >&2'
    project.write_workflow(
        build_step("a", {"passed": "b"}, secrets=[GRANT]),
        build_step("b", {"passed": "c"}, "gate"),
        build_step("c", TO_TERMINAL, "wait"),
        agent_script=f"""{leak_script}; print_evidence key "$(echo $DEPLOY | {escape_quotes})" """,
        gate_script=f'{leak_script}; grep DEPLOY "$OUT/a.env" > "$KXM_EVIDENCE"',
        files=GRANT_FILES,
    )
    run = project.start_run(f"use {SECRET}")
    run.drive()
    run.signal("ci", "passed", SECRET, {"key": [SECRET]})
    assert run.drive() == "completed"
    granted_environment, other_environment = (
        (project.output_directory / f"{name}.env").read_text() for name in "ab"
    )
    assert f"DEPLOY={SECRET}" in granted_environment and "hunter2" not in other_environment
    assert not any(
        text in granted_environment + other_environment
        for text in ("KXM_SECRET", "other-secret", "hub-token")
    )
    evidence = [attempt.result.evidence for attempt in run.history.attempts]
    assert evidence == [{key: ["[redacted]"]} for key in ("key", "DEPLOY", "key")]
    stored_paths = [path for path in run.journal.state_path.rglob("*") if path.is_file()]
    assert not [path for path in stored_paths if b"hunter2" in path.read_bytes()]


def test_secret_in_a_file_name_is_masked(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_DEPLOY_KEY", SECRET)
    project.write_workflow(
        build_step("a", TO_TERMINAL, secrets=[GRANT]),
        agent_script='touch "$DEPLOY"; print_outcome passed',
        files=GRANT_FILES,
    )
    commit_all(project.root)
    assert "`[redacted]` changed" in project.run_json("run", exit_code=1)["run"]["detail"]


def test_short_secret_is_not_masked_in_declared_names(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_DEPLOY_KEY", "pass")
    requirements = [build_requirement("pass-rate")]
    run = project.run_workflow(
        build_step("a", {"passed": "b"}, secrets=[GRANT], requiredEvidence=requirements),
        build_step("b", GATE_TO_TERMINAL, "gate", requiredEvidence=requirements),
        agent_script="print_evidence pass-rate pass",
        gate_script='echo pass-rate=pass > "$KXM_EVIDENCE"',
        files=GRANT_FILES,
    )
    evidence = [attempt.result.evidence for attempt in run.history.attempts]
    assert run.status == "completed"
    assert evidence == [{"pass-rate": ["[redacted]"]}] * 2


def test_optional_secret_may_be_absent(project):
    step = build_step("a", TO_TERMINAL, secrets=[GRANT | {"required": False}])
    assert project.run_workflow(step, files=GRANT_FILES).status == "completed"


def test_driver_without_a_required_secret_pauses_the_run(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_DEPLOY_KEY", SECRET)
    run = project.run_workflow(
        build_step("ok", {"passed": "a"}, "approval"),
        build_step("a", GATE_TO_TERMINAL, "gate", secrets=[GRANT]),
    )
    monkeypatch.delenv("KXM_SECRET_DEPLOY_KEY")
    run.decide()
    run.drive()
    assert get_status_and_reason(run) == ("paused", "prerequisites_missing")
    assert project.calls == []
    monkeypatch.setenv("KXM_SECRET_DEPLOY_KEY", SECRET)
    assert run.drive() == "completed"


def test_no_child_starts_while_the_hub_secret_names_are_unknown(project, monkeypatch):
    run = project.run_workflow(
        build_step("ok", {"passed": "a"}, "approval"), build_step("a", TO_TERMINAL)
    )
    monkeypatch.setenv("KXM_WEBHOOK_WORKFLOWS_FILE", "ops/absent.json")
    with pytest.raises(KxmError, match="a: the file in KXM_WEBHOOK_WORKFLOWS_FILE cannot be read"):
        project.start_run()
    run.decide()
    run.drive()
    assert get_status_and_reason(run) == ("paused", "prerequisites_missing")
    assert project.calls == []
    monkeypatch.delenv("KXM_WEBHOOK_WORKFLOWS_FILE")
    assert run.drive() == "completed"
