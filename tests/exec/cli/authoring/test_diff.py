"""`kxm diff`, on a project in a Git repository."""

import copy
import json
import os
import subprocess
from contextlib import closing
from xml.etree import ElementTree

import pytest
import yaml

from kxm_compile.diff.comparison import compare
from tests.support import (
    COMPLETED,
    EXAMPLES,
    FAILED,
    KXM,
    ROOT,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
    run_kxm,
    write_files,
)
from tests.support.projects import (
    ScriptedProject,
    build_agent,
    build_back_edge,
    build_gate_registry,
    build_model,
    commit_all,
    run_git,
)

WORKFLOW_FILE = ".kxm/workflows/default.yaml"
WRITE = {"repositories": {"control": "write"}}
IMPLEMENT = build_step("implement", {"passed": "review", "failed": FAILED}, maxAttempts=3, **WRITE)
REVIEW = build_step("review", {"passed": "verify", "failed": FAILED}, maxAttempts=3)
VERIFY_EDGES = {"passed": COMPLETED, "implementation-failure": build_back_edge("implement", 2)}
VERIFY = build_step("verify", VERIFY_EDGES, "gate", maxAttempts=3)
HUB = build_hub_definition(build_stage("plan"), build_stage("ship"))


def build_workflow(*steps, **fields):
    defaults = {"coordinator": "writer", "limits": {"maxTransitions": 40}}
    return build_runtime_definition(*steps, **defaults | fields)


def retarget_step(step, **targets):
    return step | {"on": step["on"] | targets}


@pytest.fixture
def project(working_directory):
    settings = {"schema": "kxm.project.v1", "id": "prj_example", "name": "Example"}
    repository = {"schema": "kxm.repository.v1", "projectId": "prj_example"}
    role = {"schema": "kxm.role.v2", "purpose": "writer", "permission": "edit"}
    files = {
        ".kxm/project.yaml": settings | {"repositories": [{"id": "control", "role": "control"}]},
        ".kxm/repo/repo.yaml": repository | {"repositoryId": "control"},
        ".kxm/gates.yaml": build_gates("pytest"),
        ".kxm/agents/writer.yaml": build_agent(),
        ".kxm/roles/writer.yaml": role | {"description": "Works.", "roster": [{"route": "a"}]},
        ".kxm/models/a.yaml": build_model("small", "north", harness="claude"),
        WORKFLOW_FILE: build_workflow(IMPLEMENT, REVIEW, VERIFY),
        "ops/hub.json": [HUB],
    }
    commit_all(write_files(working_directory, files))
    return working_directory


def build_gates(*argv):
    return build_gate_registry(test={"kind": "command", "argv": list(argv), "timeoutMs": 60_000})


def remove_review(project):
    workflow = build_workflow(retarget_step(IMPLEMENT, passed="verify"), VERIFY)
    write_files(project, {WORKFLOW_FILE: workflow, ".kxm/gates.yaml": build_gates("true")})


def run_json(*arguments, **options):
    return json.loads(run_kxm("diff", "--json", *arguments, **options).stdout)


def list_changes(*arguments, **options):
    changes = run_json(*arguments, **options)["changes"]
    return [(change["kind"], change["effect"], change.get("step")) for change in changes]


REMOVAL = [("step_removed", "weakens", "review"), ("gate_command_changed", "weakens", "verify")]


def test_the_default_versions_are_head_and_the_working_tree(project):
    assert run_kxm("diff", "--check").returncode == 0
    remove_review(project)
    process = run_kxm("diff")
    assert process.returncode == 0
    assert "`argv` of gate `test` in `verify` changed from `pytest` to `true`" in process.stdout
    assert "max agent calls: 6 -> 3" in process.stdout
    assert run_kxm("diff", "--check").returncode == 1
    assert list_changes(cwd=project / "ops") == REMOVAL


def test_revisions_and_paths_select_the_versions(project):
    remove_review(project)
    commit_all(project)
    assert list_changes("HEAD~1", "HEAD") == REMOVAL
    assert list_changes(f"HEAD~1:{WORKFLOW_FILE}", WORKFLOW_FILE) == REMOVAL
    assert list_changes("HEAD~1", "ops/hub.json") == []
    assert list_changes("HEAD~1", "--path", "ops") == []
    write_files(project, {"ops/hub.json": [HUB | {"event": "push"}]})
    assert list_changes("ops/hub.json") == [("trigger_changed", "weakens", None)]


def test_renames_with_aliases_change_nothing(project):
    old = copy_project(project)
    audit = REVIEW | {"id": "audit", "aliases": ["review"], "agent": "coder"}
    steps = retarget_step(IMPLEMENT, passed="audit"), audit, VERIFY
    for name in (WORKFLOW_FILE, ".kxm/agents/writer.yaml", ".kxm/models/a.yaml"):
        (project / name).unlink()
    files = {
        ".kxm/workflows/ship.yaml": build_workflow(*steps, aliases=["default"]),
        ".kxm/agents/coder.yaml": build_agent(aliases=["writer"]),
        ".kxm/models/b.yaml": build_model("small", "north", harness="claude", aliases=["a"]),
    }
    assert compare(old, write_files(project, files) / ".kxm").changes == []


def copy_project(project):
    run_git(project, "clone", ".", "copy")
    return project / "copy" / ".kxm"


def test_an_inserted_step_is_one_change(project):
    lint = build_step("lint", {"passed": "verify", "implementation-failure": FAILED}, "gate")
    steps = IMPLEMENT, retarget_step(REVIEW, passed="lint"), lint | {"maxAttempts": 3}, VERIFY
    stages = [HUB["stages"][0], build_stage("check"), HUB["stages"][1]]
    files = {WORKFLOW_FILE: build_workflow(*steps), "ops/hub.json": [HUB | {"stages": stages}]}
    write_files(project, files)
    assert list_changes() == [
        ("step_added", "strengthens", "lint"),
        ("step_added", "neutral", "check"),
    ]


def test_a_write_after_the_last_check_has_a_trace(project):
    polish = build_step("polish", {"passed": COMPLETED, "failed": FAILED}, **WRITE)
    steps = IMPLEMENT, REVIEW, retarget_step(VERIFY, passed="polish"), polish
    write_files(project, {WORKFLOW_FILE: build_workflow(*steps)})
    changes = [c for c in run_json()["changes"] if c["kind"] == "write_after_check"]
    assert [(c["step"], c["trace"]) for c in changes] == [("review", ""), ("verify", "")]


def test_a_check_that_now_writes_says_so(project):
    write_files(project, {WORKFLOW_FILE: build_workflow(IMPLEMENT, REVIEW | WRITE, VERIFY)})
    assert "`review` can now write, so it no longer checks" in run_kxm("diff").stdout


def test_a_write_before_an_approval_weakens(project):
    def write_steps(*steps):
        write_files(project, {WORKFLOW_FILE: build_workflow(*steps)})

    approve = build_step("approve", {"passed": "implement"}, "approval")
    write_steps(approve, retarget_step(IMPLEMENT, passed=COMPLETED))
    commit_all(project)
    write_steps(
        retarget_step(IMPLEMENT, passed="approve"), retarget_step(approve, passed=COMPLETED)
    )
    weakening = [change for change in list_changes() if change[1] == "weakens"]
    assert weakening == [("write_before_check", "weakens", "approve")]


def test_reordered_stages_weaken(project):
    write_files(project, {"ops/hub.json": [HUB | {"stages": HUB["stages"][::-1]}]})
    assert list_changes() == [("order_changed", "weakens", None)]


def test_another_role_has_the_effect_of_its_definition(project):
    role = json.loads((project / ".kxm/roles/writer.yaml").read_text())
    files = {".kxm/roles/coder.yaml": role, ".kxm/agents/writer.yaml": build_agent(role="coder")}
    write_files(project, files)
    assert list_changes() == [("agent_changed", "neutral", None)]
    write_files(
        project, {".kxm/roles/coder.yaml": role | {"policy": {"fallback": {"maxSwitches": 2}}}}
    )
    assert list_changes()[0] == ("limit_changed", "weakens", None)


def test_reordered_filters_and_rewrapped_text_are_no_change():
    def build_version(operands, instructions):
        stage = build_stage("plan", instructions=instructions)
        return lower_definition(build_hub_definition(stage, filter={"all": operands}))

    old = build_version([{"path": "a", "in": ["x", "y"]}, {"path": "b", "equals": "z"}], "Do it.")
    operands = [{"path": "b", "in": ["z"]}, {"path": "a", "in": ["y", "x"]}]
    assert compare(old, build_version(operands, "Do\nit.\n")).changes == []
    changes = compare(old, build_version(operands[1:], "Do\nit. Test it.")).changes
    assert [(change.kind, change.text_diff) for change in changes] == [
        ("trigger_changed", ()),
        ("instructions_changed", ("+ Test it.",)),
    ]


def test_messages_name_only_what_changed(project):
    check = VERIFY | {"id": "check"}
    workflow = build_workflow(IMPLEMENT, retarget_step(REVIEW, passed="check"), check)
    old_hub, hub = (
        [build_hub_definition(build_stage("plan", requiredEvidence=evidence))]
        for evidence in (["a", "b"], ["b", "c"])
    )
    commit_all(write_files(project, {"ops/hub.json": old_hub}))
    write_files(project, {"ops/hub.json": hub, WORKFLOW_FILE: workflow})
    output = run_kxm("diff").stdout
    assert "of stage `plan` no longer includes `a`, and now includes `c`" in output
    assert "if it is `verify` renamed, add `aliases: [verify]`" in output
    assert "  unchanged: max agent calls 6; max time in agents and gates 6h03m\n" in output


def test_a_reformatted_example_has_no_changes(tmp_path):
    paths = [*EXAMPLES.rglob(".kxm/workflows/*.yaml"), *EXAMPLES.glob("webhook-workflows/*.json")]
    compared_count = 0
    for path in paths:
        text = path.read_text(encoding="utf-8")
        # PyYAML reads the key `on` as a boolean.
        data = json.loads(json.dumps(yaml.safe_load(text)).replace('"true":', '"on":'))
        if isinstance(data, list) or "steps" in data:
            reformatted = tmp_path / path.name
            reformatted.write_text(json.dumps(data, sort_keys=True), encoding="utf-8")
            assert compare(path, reformatted).changes == []
            compared_count += 1
    assert compared_count > 2


def test_no_format_prints_a_secret(project):
    hub = copy.deepcopy(HUB) | {
        "secret": "inline-hunter2-value",
        "signalSecretEnv": "hunter2pasted",
    }
    del hub["secretEnv"]
    hub["filter"] = {"path": "token", "equals": "hunter2c"}
    hub["stages"][0]["instructions"] = "Sign with inline-hunter2-value."
    argv = "pytest", "--token", "hunter2a", "API_KEY=hunter2b", "hunter2-from-environment"
    write_files(project, {"ops/hub.json": [hub], ".kxm/gates.yaml": build_gates(*argv)})
    for output_format in ("text", "markdown", "json"):
        environment = {"DEPLOY_TOKEN": "hunter2-from-environment"}
        output = run_kxm("diff", "--format", output_format, env=environment).stdout
        assert "secrets_changed" in output
        assert "hunter2" not in output


def test_markup_in_a_definition_stays_text(project):
    markup = "<script>x</script> | [a](b) `<i>` @team"
    stages = [HUB["stages"][0] | {"instructions": f"{markup}\n# Title"}, build_stage(markup)]
    write_files(project, {"ops/hub.json": [HUB | {"stages": stages}]})
    output = run_kxm("diff", "--format", "markdown", "-o", "diff.svg").stdout
    assert not any(text in output for text in ("<script", "<i>", "[a]", "@team", "\n# Title"))
    assert {line.count("|") for line in output.splitlines() if line.startswith("|")} == {4}
    labels = {element.text for element in ElementTree.parse(project / "diff.svg").iter()}
    assert {f"+ {markup}", "\N{MINUS SIGN} ship", "~ plan"} <= labels


def test_errors_name_their_argument_or_location(project):
    process = run_kxm("diff", "mian")
    assert process.returncode == 2
    assert "OLD `mian` is not a file, a directory or a Git revision" in process.stderr
    assert "specify --id default" in run_kxm("diff", "default").stderr
    assert run_json("HEAD:missing.json")["error"] == "file_not_found"
    write_files(project, {WORKFLOW_FILE: "schema: kxm.workflow.v1\nsteps: 3\n"})
    assert f" {WORKFLOW_FILE}:2:" in run_kxm("diff").stderr
    commit_all(project)
    assert f" HEAD:{WORKFLOW_FILE}:2:" in run_kxm("diff").stderr


def test_rates_give_a_forecast_of_both_versions(project):
    remove_review(project)
    steps = {
        "review": {"outcomes": {"passed": 0.5, "failed": 0.5}},
        "verify": {"outcomes": {"passed": 1}},
    }
    write_files(project, {"rates.yaml": {"schema": "kxm.rates.v1", "steps": steps}})
    assert "completion probability: 50.0% -> 100.0%" in run_kxm("diff", "--rates=rates.yaml").stdout
    forecast = run_json("--rates=rates.yaml")["workflows"][0]["forecast"]
    assert forecast["before"]["completionProbability"] == 0.5
    steps["reviw"] = steps["review"]
    write_files(project, {"rates.yaml": {"schema": "kxm.rates.v1", "steps": steps}})
    [diagnostic] = run_json("--rates=rates.yaml")["diagnostics"]
    assert "reviw" in diagnostic["message"]


def test_stored_runs_give_a_forecast_of_both_versions(tmp_path):
    step = build_step("build", {"passed": COMPLETED, "failed": FAILED})
    with closing(ScriptedProject(tmp_path)) as project:
        project.run_workflow(step, agent_script="print_outcome failed")
        commit_all(project.root)
        project.write_workflow(retarget_step(step, failed=COMPLETED))
        forecast = run_json(cwd=project.root)["workflows"][0]["forecast"]
    assert [forecast[key]["completionProbability"] for key in ("before", "after")] == [0, 1]


@pytest.mark.parametrize(("fail_on_weakening", "exit_code"), [("false", 0), ("true", 1)])
def test_the_action_summarizes_a_pull_request_in_a_shallow_clone(
    project, tmp_path_factory, fail_on_weakening, exit_code
):
    base = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    remove_review(project)
    commit_all(project)
    runner = tmp_path_factory.mktemp("runner")
    run_git(runner, "clone", "--depth=1", project.as_uri(), "checkout")
    (runner / "kxm-toolkit/bin").mkdir(parents=True)
    (runner / "kxm-toolkit/bin/kxm-toolkit").symlink_to(KXM)
    action = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))
    variables = {
        "RUNNER_TEMP": str(runner),
        "GITHUB_STEP_SUMMARY": str(runner / "summary.md"),
        "INPUT_PATHS": ".kxm\nops\n",
        "INPUT_FAIL_ON_WEAKENING": fail_on_weakening,
        "BASE_SHA": base,
        "HEAD_SHA": "0" * 40,
    }
    command = ["bash", "-eo", "pipefail", "-c", action["runs"]["steps"][-1]["run"]]
    process = subprocess.run(command, cwd=runner / "checkout", env=os.environ | variables)
    assert process.returncode == exit_code
    assert "| **weakens** | <code>step_removed</code> |" in (runner / "summary.md").read_text()
