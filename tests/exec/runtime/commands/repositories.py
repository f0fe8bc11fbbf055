"""Scripted projects in real Git repositories, whose runs work in worktrees."""

import subprocess

from tests.support import build_step
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS, commit_all

LINES = "".join(f"{number}\n" for number in range(1, 21))
WRITER_STEP = build_step("write", TO_TERMINAL, repositories=WRITE_ACCESS)


def create_repository(project, *steps, files=None, **options):
    default_files = {".kxm/runtime.yaml": {"schema": "kxm.runtime.v1"}, "lines.txt": LINES}
    project.write_workflow(*steps, files=default_files | (files or {}), **options)
    commit_all(project.root)


def run_writer(project, script, files=None):
    """Return a completed run whose only step executed `script`."""
    agent_script = f"{script}\nprint_outcome passed"
    create_repository(project, WRITER_STEP, agent_script=agent_script, files=files)
    run = project.start_run()
    assert run.drive() == "completed"
    return run


def read_git(directory, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=directory, text=True).strip()


def read_files(directory):
    """Return the content of each file outside `.git`, by relative path."""
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and ".git" not in path.parts
    }


def replace_line(path, old_line, new_line):
    lines = [new_line if line == old_line else line for line in path.read_text().splitlines()]
    path.write_text("\n".join(lines) + "\n")
