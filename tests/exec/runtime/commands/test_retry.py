"""`kxm runs retry` reuses results and checkpoints, with fresh budgets."""

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.exec.runtime.commands.repositories import create_repository, read_git
from tests.support import COMPLETED, FAILED, build_step
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS, build_back_edge, list_outcomes

AGENT_SCRIPT = "echo $KXM_STEP $KXM_PARAM_TICKET >> work.txt; print_outcome passed"


def build_steps(plan_instructions="Plan.", fix_instructions="Fix."):
    gate_edges = {"passed": COMPLETED, "implementation-failure": build_back_edge("fix", 1)}
    writer = {"repositories": WRITE_ACCESS}
    return (
        build_step("plan", {"passed": "ok"}, instructions=plan_instructions, **writer),
        build_step("ok", {"passed": "fix", "failed": FAILED}, "approval"),
        build_step(
            "fix", {"passed": "test"}, maxAttempts=2, instructions=fix_instructions, **writer
        ),
        build_step("test", gate_edges, "gate", maxAttempts=2),
    )


@pytest.fixture
def parent(project):
    """A run that has used up its retries at `test`."""
    create_repository(project, *build_steps(), agent_script=AGENT_SCRIPT, gate_script="false")
    run = project.start_run(name="job", parameters={"ticket": "T1"})
    run.drive()
    run.decide()
    assert (run.drive(), run.reason) == ("failed", "budget_edge")
    return run


def test_retry_has_fresh_budgets_and_leaves_its_parent(project, parent):
    status, call_count = project.run_json("runs", "status", "job"), len(project.calls)
    project.write_scripts(gate='[ "$KXM_ATTEMPT" = 2 ]')
    result = project.run_json("runs", "retry", "job")["run"]
    assert (result["parentRunId"], result["name"]) == (parent.id, "job-retry")
    assert project.calls[call_count:] == ["test.1", "fix.1.writer", "test.2"]
    work = read_git(project.root, "show", f"{result['workspace']['branch']}:work.txt")
    assert work.splitlines() == ["plan T1", "fix T1", "fix T1", "fix T1"]
    run = project.open_run("last")
    assert [attempt.is_reused for attempt in run.history.attempts] == [True] * 5 + [False] * 3
    assert run.history.unpriced_call_count == 1
    assert "+plan T1" in run.diff() and "+plan T1" in run.diff("plan")
    assert project.run_json("runs", "logs", "last", "--step", "plan")["logs"]
    assert project.run_json("runs", "status", "job") == status


def test_later_approval_is_asked_again_from_its_checkpoint(project, parent):
    run = Runtime(project.root).retry(parent.id, "ok")
    assert run.drive() == "waiting"
    assert (run.working_directory / "work.txt").read_text() == "plan T1\n"
    run.decide("failed")
    run.drive()
    assert list_outcomes(run) == ["plan:passed", "ok:failed"]


def test_keep_changes_starts_from_the_edited_tree(project, parent):
    (parent.working_directory / "manual.txt").write_text("fixed")
    project.write_scripts(gate="test -e manual.txt")
    run = Runtime(project.root).retry("last", keep_changes=True)
    assert run.drive() == "completed"
    assert run.apply() == ["manual.txt", "work.txt"]


def test_reload_accepts_only_changes_to_later_steps(project, parent):
    runtime = Runtime(project.root)
    create_repository(project, *build_steps(fix_instructions="Try harder."))
    with pytest.raises(KxmError, match="`fix` has changed"):
        runtime.retry(parent.id, reload=True)
    run = runtime.retry(parent.id, "ok", reload=True)
    assert run.workflow.graph.nodes_by_id["fix"].instructions == "Try harder."


def test_retry_outside_git_and_its_errors(project):
    steps = build_step("a", {"passed": "b", "failed": FAILED}), build_step("b", TO_TERMINAL)
    parent = project.run_workflow(*steps, agent_script="print_outcome failed")
    result = project.run_json("runs", "retry", parent.id, "--from", "b", exit_code=2)
    assert result["error"] == "step_not_reached"
    assert project.run_json("runs", "retry", parent.id, "--dry-run")["dryRun"]
    assert project.open_run().id == parent.id
    project.write_scripts(agent="print_outcome passed")
    assert Runtime(project.root).retry("last").drive() == "completed"
    assert project.run_json("runs", "diff", "last", exit_code=1)["error"] == "checkpoints_missing"
    with pytest.raises(KxmError, match="simulated"):
        Runtime(project.root).retry(project.start_run(trace="").id)
