"""Machine-readable output has paths relative to the repository root."""

import json
import subprocess

import pytest

from tests.exec.cli.framework.test_staged import run_git
from tests.support import (
    COMPLETED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    run_kxm,
    write_files,
)

FIXABLE = build_runtime_definition(build_step("build", {"passed": COMPLETED}, signal="built"))


@pytest.fixture(params=["main", "linked"])
def service_directory(request, tmp_path):
    run_git("init", "-q", tmp_path / "main")
    run_git("-C", tmp_path / "main", "commit", "--allow-empty", "-qm", "Start")
    run_git("-C", tmp_path / "main", "worktree", "add", tmp_path / "linked")
    return write_files(tmp_path / request.param / "services/api", {"flow.yaml": FIXABLE})


def get_sarif_results(path, directory):
    log = json.loads(run_kxm("lint", path, "--format", "sarif", cwd=directory).stdout)
    return log["runs"][0]["results"]


def test_sarif_is_the_same_from_any_directory(service_directory, tmp_path):
    (tmp_path / "symlink").symlink_to(service_directory)
    expected = get_sarif_results("flow.yaml", service_directory)
    location = expected[0]["locations"][0]["physicalLocation"]
    assert location["artifactLocation"]["uri"] == "services/api/flow.yaml"
    assert get_sarif_results(".", service_directory.parents[1]) == expected
    assert get_sarif_results("symlink/flow.yaml", tmp_path) == expected


def test_annotations_and_summary_use_repository_paths(service_directory):
    process = run_kxm(
        "lint", ".", "--format", "github", "--summary", "out.md", cwd=service_directory
    )
    assert " file=services/api/flow.yaml," in process.stdout
    assert "<code>services/api/flow.yaml:" in (service_directory / "out.md").read_text()


@pytest.mark.parametrize("apply_at_root", [True, False])
def test_the_patch_applies_at_the_root_and_in_the_subdirectory(service_directory, apply_at_root):
    directory = write_files(service_directory / 'my "flows"\t é', {"flow.yaml": FIXABLE})
    patch = run_kxm("lint", ".", "--diff", cwd=service_directory).stdout
    assert "\n+++ b/services/api/flow.yaml\n" in patch
    apply_directory = service_directory.parents[1] if apply_at_root else service_directory
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=apply_directory, check=True)
    for parent in (service_directory, directory):
        assert "signal" not in (parent / "flow.yaml").read_text()


def test_fingerprints_are_unique_and_survive_reordering_and_reformatting(working_directory):
    def get_fingerprints(stage_ids, indent):
        stages = [build_stage(stage_id, maxAttempts="many") for stage_id in stage_ids]
        write_files(
            working_directory,
            {"hub.json": json.dumps([build_hub_definition(*stages)], indent=indent)},
        )
        results = get_sarif_results("hub.json", working_directory)
        fingerprints = [result["partialFingerprints"]["kxmFinding/v1"] for result in results]
        return dict(zip(stage_ids, fingerprints, strict=True))

    before, after = get_fingerprints("ab", indent=2), get_fingerprints("cba", indent=None)
    assert before.items() < after.items()
    assert len(set(after.values())) == 3
