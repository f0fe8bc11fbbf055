"""Benchmarks of worktree creation and checkpoints, in a repository of 20,000 files."""

import os
import time

from kxm_exec.runtime.journal.events import WorkspacePlanned
from kxm_exec.runtime.journal.workspace_state import Checkpoint
from kxm_exec.runtime.workspace.checkout import Checkout
from kxm_exec.runtime.workspace.worktree import Worktree
from tests.benchmarks.measure import build_ratio_row, compute_column_medians
from tests.support import build_step, write_files
from tests.support.projects import TO_TERMINAL, ScriptedProject, commit_all, run_git

FILE_COUNT = 20_000


def run_benchmarks(runner):
    directory = runner.create_directory("workspaces")
    project = _write_project(directory)

    def time_first_step(project):
        os.sync()  # So that no sample pays for writing back the files of the one before.
        start_time = time.time()
        runner.time_command(
            [runner.kxm, "run", "default", "task"], cwd=project.root, exit_codes=(1,)
        )
        return (project.output_directory / "started").stat().st_mtime - start_time

    def time_worktree_add(name):
        os.sync()
        command = ["git", "worktree", "add", "--detach", directory / name]
        return runner.time_command(command, cwd=project.root)

    runner.kxm.stat()  # Installs it before the clock starts.
    plain_project = _write_project(runner.create_directory("workspaces-outside-git"))
    files = {f"src/{index // 100}/{index}.txt": f"{index}\n" * 200 for index in range(FILE_COUNT)}
    write_files(project.root, files)
    run_git(project.root, "init")
    run_git(project.root, "config", "gc.autoDetach", "false")  # The commit packs the objects.
    commit_all(project.root)
    samples = [
        (
            time_first_step(plain_project),
            time_first_step(project),
            time_worktree_add(f"plain-{index}"),
        )
        for index in range(5)
    ]
    startup_seconds, seconds, baseline = compute_column_medians(samples)
    seconds -= startup_seconds
    yield build_ratio_row("First step in a worktree", seconds, "git worktree add", baseline, 1.5)
    seconds, baseline = _measure_checkpoint(runner, Checkout(project.root), directory / "run/tree")
    yield build_ratio_row("Checkpoint of 20,000 files", seconds, "git status", baseline, 3)


def _write_project(directory):
    return ScriptedProject(directory).write_workflow(
        build_step("plan", TO_TERMINAL),
        agent_script='touch "$OUT/started"; print_outcome failed',
        files={".kxm/runtime.yaml": {"schema": "kxm.runtime.v1"}},
    )


def _measure_checkpoint(runner, checkout, path):
    git_directory = str(checkout.git_directory)
    plan = WorkspacePlanned("worktree", str(path), git_directory=git_directory, branch="kxm/timed")
    worktree, checkpoint = Worktree(plan, "timed"), Checkpoint(checkout.head, checkout.head, "")
    worktree.create(checkpoint)
    time.sleep(1)  # Until then, Git rehashes the files whose mtime equals the index's.
    samples = []
    for index in range(9):
        write_files(path, {"src/0/0.txt": f"edit {index}"})
        start_time = time.perf_counter()
        checkpoint = worktree.save_checkpoint(checkpoint, "Edit")
        seconds = time.perf_counter() - start_time
        samples.append((seconds, runner.time_command(["git", "status"], cwd=path)))
    return compute_column_medians(samples)
