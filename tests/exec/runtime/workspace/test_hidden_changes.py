"""A read-only agent's writes are detected even if Git's own comparison misses them."""

import pytest

from tests.support import COMPLETED, build_step
from tests.support.projects import commit_all, get_status_and_reason, run_git

VIOLATION = ("failed", "repository_not_writable")


def start_read_only_run(project, command, git_config=()):
    files = {
        "notes.txt": "text\nOUT 1\n",
        ".gitattributes": "notes.txt filter=strip\n",
        "a.txt": "",
    }
    step = build_step("plan", {"passed": COMPLETED})
    project.write_workflow(step, agent_script=f"{command}; print_outcome passed", files=files)
    run_git(project.root, "init")
    if git_config:
        run_git(project.root, "config", *git_config)
    commit_all(project.root)
    return project.start_run()


@pytest.mark.parametrize(
    ("git_config", "command", "expected"),
    [
        (("filter.strip.clean", "grep -v ^OUT"), "printf 'text\\nOUT 2\\n' > notes.txt", VIOLATION),
        (("core.ignorecase", "true"), "echo new > A.TXT", VIOLATION),
        ((), "mkdir dist; echo '*' > dist/.gitignore; touch dist/x.whl", ("completed", "")),
    ],
)
def test_the_result_does_not_depend_on_git_settings(project, git_config, command, expected):
    run = start_read_only_run(project, command, git_config)
    run.drive()
    assert get_status_and_reason(run) == expected


def test_a_tracked_file_that_another_process_has_open_is_compared(project):
    run = start_read_only_run(project, "echo new >> a.txt")
    with (project.root / "a.txt").open("a"):
        run.drive()
    assert get_status_and_reason(run) == VIOLATION
