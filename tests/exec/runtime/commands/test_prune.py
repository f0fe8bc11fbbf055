"""`kxm runs prune` removes old runs, and never work."""

from datetime import timedelta

from kxm_exec.runtime import Runtime
from tests.exec.runtime.commands.repositories import WRITER_STEP, create_repository, read_git
from tests.support.projects import commit_all, run_git


def prune_all(project):
    return Runtime(project.root).prune(timedelta(0))


def test_prune_keeps_unfinished_runs_and_unmerged_branches(project):
    script = "echo $KXM_RUN_ID > new.txt; print_outcome $KXM_PARAM_OUTCOME"
    create_repository(project, WRITER_STEP, agent_script=script)
    merged = project.start_run(name="merged", parameters={"outcome": "passed"})
    failed = project.start_run(name="failed", parameters={"outcome": "failed"})
    assert (merged.drive(), failed.drive()) == ("completed", "failed")
    queued = project.start_run(name="queued")
    run_git(project.root, "merge", "kxm/merged")
    assert project.run_json("runs", "prune", "--older-than", "30d")["removed"] == []
    assert project.run_json("runs", "prune", "--older-than", "30", exit_code=2)
    preview = project.run_json("runs", "prune", "--older-than", "0d", "--dry-run")
    assert failed.workspace.path.exists()
    result = prune_all(project)
    assert result.removed == preview["removed"] == [failed.id, merged.id]
    assert result.kept_branches == ["kxm/failed"]
    assert not (failed.workspace.path.exists() or failed.journal.log_directory.exists())
    refs = read_git(project.root, "for-each-ref")
    assert "kxm/failed" in refs and queued.id in refs
    assert not any(name in refs for name in ("kxm/merged", merged.id, failed.id))
    assert [run.row.id for run in Runtime(project.root).list_runs()] == [queued.id]


def test_prune_keeps_work_that_is_on_no_branch(project):
    script = "echo run >> notes.txt; print_outcome failed"
    create_repository(project, WRITER_STEP, agent_script=script)
    (project.root / "notes.txt").write_text("untracked\n")
    run = project.start_run()
    run.drive()
    (run.working_directory / "manual.txt").touch()
    assert "manual.txt" in prune_all(project).kept[run.id]
    (run.working_directory / "manual.txt").unlink()
    assert "on no branch" in prune_all(project).kept[run.id]
    run.apply()
    commit_all(project.root)
    assert prune_all(project).removed == [run.id]


def test_prune_keeps_the_only_copy_of_overwritten_work(project):
    create_repository(project, WRITER_STEP, agent_script="echo > lines.txt; print_outcome passed")
    (project.root / "lines.txt").write_text("uncommitted")
    run = project.start_run(in_place=True)
    assert run.drive() == "completed"
    commit_all(project.root)
    assert "overwrote uncommitted work" in prune_all(project).kept[run.id]
