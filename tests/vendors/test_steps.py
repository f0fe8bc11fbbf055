"""`kxm run` with the real programs: tools, permissions, prompts and limits."""

import pytest

from tests.support.projects import get_status_and_reason, run_git
from tests.vendors.responses import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    ReadFile,
    RunCommand,
    WriteFile,
    build_reply,
)


def test_reading_step_reports_actions_tokens_and_cost(vendor, project, model_server, record):
    model_server.set_script(ReadFile("notes.txt"), build_reply())
    project.write_workflow()
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
    assert "The marker is 4711." in model_server.requests[-1].text
    read_action = "run cat notes.txt" if vendor == "codex" else "read notes.txt"
    assert finished.read_log("actions").splitlines() == [read_action, "reply passed"]
    [call] = finished.calls
    assert (call.input_tokens, call.output_tokens) == (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    assert call.cost == (None if vendor == "codex" else pytest.approx(0.009))
    record("read", finished)


def test_writing_step_edits_files_and_runs_commands(project, model_server, record):
    model_server.set_script(
        WriteFile("new.txt", "fixed\n"), RunCommand("cat new.txt > copy.txt"), build_reply()
    )
    project.write_workflow(writes=True, check="grep fixed copy.txt")
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
    record("write", finished)


def test_read_only_step_cannot_write(vendor, project, model_server, record):
    model_server.set_script(
        WriteFile("new.txt", "fixed\n"), RunCommand("echo fixed > other.txt"), build_reply()
    )
    project.write_workflow(check="[ ! -e new.txt ] && [ ! -e other.txt ]")
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
    assert len(model_server.requests) == 3
    # The other two programs have no tool that writes, so there is no call to deny.
    assert ("was denied apply_patch" in finished.output) == (vendor == "codex")
    record("read_only", finished)


@pytest.mark.parametrize("vendor", ["claude"])
def test_denied_command_is_reported(project, model_server, record):
    model_server.set_script(RunCommand("python3 -c 'print(1)'"), build_reply())
    project.write_workflow(writes=True)
    finished = project.run_workflow()
    assert "was denied Bash: python3 -c 'print(1)'" in finished.output
    record("denial", finished)


def test_large_prompt_is_sent_whole(project, model_server, tmp_path):
    model_server.set_script(build_reply())
    project.write_workflow()
    prompt = "Start. " + "word " * 40_000 + "End."
    (tmp_path / "prompt.txt").write_text(prompt)
    finished = project.run_workflow("--brief", tmp_path / "prompt.txt")
    assert finished.run.status == "completed", finished.output
    assert prompt in model_server.requests[0].text


def test_linked_worktree_is_the_working_directory(project, model_server, tmp_path):
    model_server.set_script(WriteFile("new.txt", "fixed\n"), build_reply())
    project.write_workflow(writes=True, check="[ -f .git ] && grep fixed new.txt")
    run_git(project.root, "worktree", "add", tmp_path / "worktree")
    finished = project.run_workflow(cwd=tmp_path / "worktree")
    assert finished.run.status == "completed", finished.output
    assert not (project.root / "new.txt").exists()


@pytest.mark.parametrize("vendor", ["claude", "pi"])
def test_cost_limit_ends_run(vendor, project, model_server, record):
    model_server.set_script(*[ReadFile("notes.txt")] * 3, build_reply())
    project.write_workflow(limits={"maxModelCost": 0.005})
    finished = project.run_workflow()
    assert get_status_and_reason(finished.run) == ("failed", "budget_model_cost"), finished.output
    # Only Claude Code takes a budget, and so stops within its call.
    assert len(model_server.requests) == (2 if vendor == "claude" else 4)
    if vendor == "claude":
        record("budget", finished)


@pytest.mark.parametrize("vendor", ["claude"])
def test_result_counts_if_program_does_not_exit(project, model_server):
    model_server.set_script(build_reply())
    argv = ["sh", "-c", "claude --print --output-format stream-json --verbose; sleep 600"]
    harnesses = {"claude": {"argv": argv, "output": "claude"}}
    project.write_workflow(
        files={".kxm/harnesses.yaml": {"schema": "kxm.harnesses.v1", "harnesses": harnesses}}
    )
    finished = project.run_workflow()
    assert finished.run.status == "completed", finished.output
