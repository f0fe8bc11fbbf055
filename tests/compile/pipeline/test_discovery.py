import json
import os
import shutil

import pytest

from kxm_compile import LoadError, UsageError, load, validate
from tests.support import (
    COMPLETED,
    EXAMPLES,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    write_files,
)

VALID_WORKFLOW = build_runtime_definition(build_step("a", {"passed": COMPLETED}))
INVALID_WORKFLOW = build_runtime_definition(build_step("a", {"passed": "nowhere"}))
HUB_DEFINITIONS = [build_hub_definition(build_stage("a"))]


@pytest.fixture
def project(working_directory):
    shutil.copytree(EXAMPLES / "repair", working_directory, dirs_exist_ok=True)
    return working_directory


def list_findings(paths):
    return [(diagnostic.file, diagnostic.code) for diagnostic in validate(paths).diagnostics]


def test_search_skips_unrelated_files(working_directory):
    unrelated_files = {
        "package.json": {"name": "x"},
        "payload.json": "{not json",
        "empty.json": "",
        "ci.yml": "# runs kxm.workflow.v1 files\non: push\n",
        "compose.yaml": "a: &x 1\nb: *x\n",
        "schema.json": {"properties": {"promptTemplate": {}}},
        ".kxm/assets/half.json": "{",
        "node_modules/x/flow.yaml": INVALID_WORKFLOW,
        "env/pyvenv.cfg": "",
        "env/flow.yaml": INVALID_WORKFLOW,
    }
    write_files(
        working_directory,
        {"ops/hub.json": HUB_DEFINITIONS, "my flow.yml": VALID_WORKFLOW, **unrelated_files},
    )
    report = validate(".")
    assert (report.diagnostics, sorted(workflow.id for workflow in report.workflows)) == (
        (),
        ["flow", "my flow"],
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hub.json", '[{"promptTemplate": "x",}]'),
        ("hub.json", HUB_DEFINITIONS[0]),
        ("hub.json", json.dumps(HUB_DEFINITIONS).encode("utf-16")),
        ("flow.yaml", "schema: kxm.workflow.v1\nsteps: [\n"),
        ("flow.yaml", "shema: kxm.workflow.v1\n"),
        (".kxm/workflows/flow.yaml", "steps: []\n"),
        (".kxm/hub.json", "[{"),
    ],
)
def test_search_reports_invalid_definition_files(working_directory, name, content):
    write_files(working_directory, {name: content})
    assert {file for file, _ in list_findings(".")} == {name}


def test_explicit_file_is_never_skipped(working_directory):
    write_files(working_directory, {"package.json": {"name": "x"}})
    assert list_findings(["package.json", "gone.yaml"]) == [
        ("gone.yaml", "file_not_found"),
        ("package.json", "root_not_array"),
    ]
    with pytest.raises(UsageError, match="found no"):
        validate(".")


def test_search_applies_gitignore_unless_directory_is_explicit(working_directory):
    git_files = {
        ".git/HEAD": "",
        ".gitignore": "dist/\r\n*.old.yaml\r\n",
        "ops/.gitignore": "!a.*\n",
    }
    workflow_files = ("ops/dist/flow.yaml", "ops/a.old.yaml", "ops/b.old.yaml")
    write_files(working_directory, git_files | dict.fromkeys(workflow_files, INVALID_WORKFLOW))
    for directory in (".", "ops"):
        assert [file for file, _ in list_findings(directory)] == ["ops/a.old.yaml"]
    assert [file for file, _ in list_findings("ops/dist")] == ["ops/dist/flow.yaml"]


def test_findings_do_not_depend_on_path_arguments(project):
    (project / ".kxm/agents/test-critic.yaml").unlink()
    expected = [(".kxm/workflows/reviewed.yaml", "assignment_agent_unknown")]
    default, gates = ".kxm/workflows/default.yaml", ".kxm/gates.yaml"
    for batch in (".", ".kxm", ".kxm/agents", [default], [gates], [default, gates, "."]):
        assert list_findings(batch) == expected


def test_invalid_file_neither_hides_nor_causes_other_errors(project):
    write_files(
        project,
        {".kxm/agents/writer.yaml": "purpose: [", ".kxm/workflows/x.yaml": INVALID_WORKFLOW},
    )
    assert list_findings(".") == [
        (".kxm/agents/writer.yaml", "invalid_yaml"),
        (".kxm/workflows/x.yaml", "transition_target_unknown"),
    ]


def test_schema_error_neither_hides_nor_causes_other_errors(working_directory):
    retry = {"target": "a", "maxTransitons": 2}
    steps = (
        build_step("a", {"passed": "b", "failed": "c"}),
        build_step("b", {"passed": COMPLETED, "x": retry}),
    )
    stages = build_stage("a", maxAttempts=0, on={"passed": "c"}), {"id": "b"}
    write_files(
        working_directory,
        {"f.yaml": build_runtime_definition(*steps), "h.json": [build_hub_definition(*stages)]},
    )
    assert sorted(list_findings(".")) == [
        ("f.yaml", "schema_additionalProperties"),
        ("f.yaml", "transition_target_unknown"),
        ("h.json", "schema_minimum"),
        ("h.json", "schema_required"),
        ("h.json", "transition_target_unknown"),
    ]


def test_parallel_batch_matches_individual_validation(working_directory):
    files = {
        f"f{n:03}.yaml": INVALID_WORKFLOW if n % 50 == 0 else VALID_WORKFLOW for n in range(150)
    }
    write_files(working_directory, files)
    assert list_findings(".") == [finding for name in files for finding in list_findings(name)]
    assert len(validate(".").workflows) == 147


def test_load_selects_by_id_default_or_alias(project):
    write_files(
        project, {"hub.json": [build_hub_definition(build_stage("a"), id=name) for name in "xy"]}
    )
    write_files(project, {".kxm/workflows/new.yaml": VALID_WORKFLOW | {"aliases": ["old"]}})
    workflows = load("."), load(".", "old"), load("hub.json", "y"), load(".kxm/workflows/new.yaml")
    assert [workflow.graph.id for workflow in workflows] == ["default", "new", "y", "new"]
    with pytest.raises(UsageError, match="select one with --id"):
        load("hub.json")
    with pytest.raises(UsageError, match="did you mean `reviewed`"):
        load(".", "reviewd")


def test_load_raises_with_diagnostics(working_directory):
    write_files(working_directory, {"flow.yaml": INVALID_WORKFLOW})
    with pytest.raises(LoadError, match=r"flow.yaml:\d+:\d+: error\[transition_target_unknown\]"):
        load("flow.yaml")


@pytest.mark.parametrize("name", ["workflows/default", "agents/writer"])
@pytest.mark.parametrize(
    ("create_entry", "code"),
    [
        (os.mkfifo, "resource_not_file"),
        (lambda path: path.symlink_to("x"), "resource_filename_invalid"),
    ],
)
def test_fifo_or_symlink_in_project_is_reported_once_and_not_opened(
    project, name, create_entry, code
):
    path = project / f".kxm/{name}.yaml"
    path.unlink()
    create_entry(path)
    assert list_findings(".") == list_findings(path) == [(f".kxm/{name}.yaml", code)]
    with pytest.raises(LoadError, match=code):
        load(project / ".kxm/workflows/default.yaml")


def test_parent_of_symlink_resolves_through_its_target(working_directory):
    write_files(
        working_directory,
        {"real/inner/x": "", "real/flow.yaml": INVALID_WORKFLOW, "flow.yaml": VALID_WORKFLOW},
    )
    (working_directory / "link").symlink_to("real/inner")
    assert list_findings("link/../flow.yaml") == [("real/flow.yaml", "transition_target_unknown")]


def test_checkout_nested_in_kxm_directory_is_not_part_of_project(working_directory):
    checkout = {
        ".git": "gitdir: elsewhere",
        "tsconfig.json": "{// x\n}",
        "hub.json": HUB_DEFINITIONS,
    }
    write_files(
        write_files(working_directory / ".kxm", {"gates.yaml": ""}) / "worktrees/app", checkout
    )
    report = validate(".kxm/worktrees/app")
    assert (report.diagnostics, len(report.workflows)) == ((), 1)


def test_member_repository_is_validated_without_its_project(working_directory):
    repository = {"schema": "kxm.repository.v1", "projectId": "prj_payments", "repositoryId": "api"}
    assert list_findings(write_files(working_directory, {".kxm/repo/repo.yaml": repository})) == []
    write_files(working_directory, {".kxm/repo/repo.yaml": repository | {"repositoryId": "A P I"}})
    assert list_findings(".") == [(".kxm/repo/repo.yaml", "schema_pattern")]


def test_provenance_file_is_not_treated_as_workflow(project):
    write_files(project, {".kxm/template-provenance.yaml": "schema: kxm.template-provenance.v1"})
    assert list_findings(project.glob(".kxm/*.yaml")) == []


def test_workflow_id_argument_suggests_its_path(project):
    with pytest.raises(LoadError) as error_info:
        load("reviewed")
    assert error_info.value.diagnostics[0].help == "did you mean `.kxm/workflows/reviewed.yaml`?"


def test_overlong_file_name_does_not_hide_other_findings(working_directory):
    write_files(working_directory, {"flow.yaml": INVALID_WORKFLOW})
    codes = [code for _, code in list_findings(["a" * 300, "flow.yaml"])]
    assert codes == ["file_unreadable", "transition_target_unknown"]
