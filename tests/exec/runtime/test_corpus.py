"""Runs the reference project's workflows with scripted harnesses and gates."""

import shutil
from pathlib import Path

import pytest

from tests.support import wait_until, write_files
from tests.support.projects import build_gate_registry, build_harnesses, commit_all, list_outcomes

AGENT_SCRIPT = """
case $KXM_STEP in
  plan | final-plan) print_evidence plan "Guard the empty cart.";;
  repro-write)
    echo "assert not total()" > repositories/api/t.py
    print_evidence repro repositories/api/t.py;;
  implement)
    echo $KXM_ATTEMPT > repositories/api/fix
    print_outcome passed '"evidence": {"diff": "fix", "implementation-diff": "fix"}';;
  *) print_outcome passed;;
esac
"""
GATE_SCRIPT = """
case $KXM_STEP in
  delivery) printf 'delivery-manifest=api\\nmr=https://example.test/1\\n' > "$KXM_EVIDENCE";;
  *) grep -q 2 repositories/api/fix;;
esac
"""


@pytest.fixture
def reference_project(project, corpus):
    shutil.copytree(corpus / "project", project.root, copy_function=shutil.copyfile)
    harnesses, registry = build_harnesses(), build_gate_registry()
    harnesses["harnesses"] = dict.fromkeys(
        ("claude", "grok", "agy"), harnesses["harnesses"]["script"]
    )
    registry["gates"]["scm-delivery"] = registry["gates"]["test"]
    for directory in (project.root, *filter(Path.is_dir, project.root.rglob("*"))):
        directory.chmod(0o755)
    write_files(project.root, {".kxm/harnesses.yaml": harnesses, ".kxm/gates.yaml": registry})
    project.write_scripts(agent=AGENT_SCRIPT, gate=GATE_SCRIPT)
    commit_all(project.root)
    return project


def test_default_workflow_completes(reference_project):
    run = reference_project.run_json("run", "Fix the total")["run"]
    assert run["path"] == ["plan", "implement", "verify", "implement", "verify", "ready"]
    assert run["status"] == "completed"


def test_fix_workflow_completes_after_an_approval_and_a_signal(reference_project):
    run = reference_project.run_json(
        "run", "fix", "The total of an empty cart is wrong", exit_code=3
    )["run"]
    assert run["status"] == "waiting"
    assert run["step"] == "approval"
    reference_project.run_json("runs", "approve", run["id"])
    wait_until(lambda: reference_project.open_run().reason == "signal")
    signal_command = "gate", "signal", run["id"], "ci-review", "passed", "All green"
    output = reference_project.run_json(*signal_command, exit_code=1)
    assert output["error"] == "evidence_incomplete"
    reference_project.run_json(*signal_command, "ci=https://example.test/ci/7")
    output = reference_project.run_json("runs", "drive", run["id"], "--wait")
    assert output["run"]["status"] == "completed"
    assert len(list_outcomes(reference_project.open_run())) == 15
    assert len(reference_project.calls) == len(set(reference_project.calls)) == 17
