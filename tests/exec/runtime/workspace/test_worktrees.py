"""Runs in worktrees and in place, through real Git."""

import random
import signal
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.workspace import changes
from tests.support import COMPLETED, build_step, wait_until, write_files
from tests.support.projects import (
    GATE_TO_TERMINAL,
    WRITE_ACCESS,
    build_gate_registry,
    commit_all,
    get_status_and_reason,
    run_git,
)

WRITE = build_step("write", {"passed": "test"}, repositories=WRITE_ACCESS, agent="writer")
TEST = build_step("test", GATE_TO_TERMINAL, "gate", gate="test")
APPROVE = build_step("approve", {"passed": "write"}, "approval")
EDIT_SCRIPT = "echo run >> code.txt; print_outcome passed"


def read_git(directory, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=directory, text=True).strip()


def create_repository(project, *steps, workspace=None, files=None, **options):
    settings = {"schema": "kxm.runtime.v1", "workspace": workspace or {}}
    files = {".kxm/runtime.yaml": settings, "code.txt": "base\n", **(files or {})}
    project.write_workflow(*steps, files=files, **{"agent_script": EDIT_SCRIPT} | options)
    commit_all(project.root)


def drive_new_run(project, **options):
    run = project.start_run(**options)
    run.drive()
    return run


def test_untracked_and_copied_files_stay_off_the_branch(project):
    script = """
        cat .env >> code.txt; echo run >> notes.txt
        git checkout -qb mine; git add -A
        git -c user.name=a -c user.email=a@example.test commit -nq --no-gpg-sign -m Mine
        print_outcome passed
    """
    files = {".gitignore": ".env\n", ".env": "key\n"}
    create_repository(
        project, WRITE, TEST, workspace={"copy": [".env"]}, files=files, agent_script=script
    )
    hook = ".git/hooks/pre-commit"
    write_files(project.root, {"code.txt": "user\n", "notes.txt": "private\n", hook: "exit 1"})
    (project.root / hook).chmod(0o755)
    run_git(project.root, "config", "commit.gpgSign", "true")
    status = read_git(project.root, "status", "-sb")

    run = drive_new_run(project, name="fix")

    workspace = run.history.workspace
    assert run.status == "completed"
    assert read_git(project.root, "status", "-sb") == status
    assert not workspace.path.exists()
    assert read_git(project.root, "rev-parse", "kxm/fix") == workspace.head_commit
    assert read_git(project.root, "log", "--format=%s", "HEAD..kxm/fix").splitlines() == [
        "write #1: passed by write.1.writer",
        "Uncommitted changes from before the run",
    ]
    assert read_git(project.root, "show", "kxm/fix:code.txt") == "user\nkey"
    assert not read_git(project.root, "log", "--branches", "--", "notes.txt", ".env")
    commits = workspace.snapshot_commit, workspace.checkpoint.commit
    assert read_git(project.root, "diff", "--name-only", *commits) == "code.txt\nnotes.txt"


def test_a_failed_run_and_a_branch_switch_do_not_affect_a_waiting_run(project):
    create_repository(project, APPROVE, WRITE, TEST, gate_script="[ ! -e broken ]")
    waiting, failed = drive_new_run(project), drive_new_run(project)
    project.write_scripts(agent="touch broken; print_outcome passed")
    failed.decide()
    assert failed.drive() == "failed"
    assert (failed.history.workspace.path / "broken").exists()
    project.write_scripts(agent=EDIT_SCRIPT)
    run_git(project.root, "checkout", "-b", "other")
    waiting.decide()
    assert waiting.drive() == "completed"
    assert not read_git(project.root, "status", "-s")


def test_a_run_outlives_the_linked_checkout_that_started_it(project):
    create_repository(project, APPROVE, WRITE, TEST)
    linked = project.root.with_name("linked")
    run_git(project.root, "worktree", "add", str(linked))
    run = Runtime(linked).start()
    run.drive()
    run_git(project.root, "worktree", "remove", str(linked))
    run = project.open_run(run.id)
    run.decide()
    assert run.drive() == "completed"
    assert not read_git(project.root, "status", "-s")


@pytest.mark.parametrize("in_place", [False, True])
def test_changes_while_waiting_must_be_accepted(project, in_place):
    create_repository(project, APPROVE, WRITE, TEST)
    run = drive_new_run(project, in_place=in_place)
    write_files(run.history.workspace.path, {"code.txt": "edited\n"})
    run.decide()
    run.drive()
    assert get_status_and_reason(run) == ("paused", "workspace_changed")
    assert run.drive(accept_changes=True) == "completed"
    assert [list(change.paths) for change in run.history.accepted_changes] == [["code.txt"]]


def test_an_in_place_run_saves_edits_and_reserves_the_checkout(project):
    create_repository(project, APPROVE, WRITE, TEST)
    write_files(project.root, {"code.txt": "user\n"})
    first, second = (drive_new_run(project, in_place=True) for _ in range(2))
    assert get_status_and_reason(second) == ("paused", "checkout_busy")
    first.decide()
    assert (first.drive(), second.drive()) == ("completed", "waiting")
    assert read_git(project.root, "show", f"refs/kxm/{first.id}/snapshot:code.txt") == "user"


@pytest.mark.parametrize("is_user_edit", [False, True])
def test_a_read_only_step_is_blamed_only_for_its_own_writes(project, is_user_edit):
    script = f"cd '{project.root}'; {EDIT_SCRIPT}" if is_user_edit else EDIT_SCRIPT
    create_repository(project, build_step("plan", {"passed": COMPLETED}), agent_script=script)
    run = drive_new_run(project)
    assert run.reason == ("" if is_user_edit else "repository_not_writable")
    assert run.history.attempts[0].end_commit == run.history.attempts[0].start_commit
    assert bool(read_git(project.root, "for-each-ref", "refs/kxm/*/partial/*")) != is_user_edit


def test_a_failed_setup_blocks_before_any_agent(project):
    setup = ["sh", "-c", f"touch generated; [ -e '{project.output_directory}/fixed' ]"]
    create_repository(project, WRITE, TEST, workspace={"setup": setup})
    run = drive_new_run(project, name="fix")
    assert (run.reason, project.calls) == ("setup_failed", [])
    project.create_marker("fixed")
    assert run.drive(recover="retry") == "completed"
    assert read_git(project.root, "diff", "--name-only", "HEAD", "kxm/fix") == "code.txt"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["branch", "kxm/fix"], "prevents creating"),
        (["sparse-checkout", "set", ".kxm", "api", "web"], "sparse checkout"),
        (["init", "api"], "several Git repositories"),
        (["checkout", "--orphan", "new"], "no commit yet"),
        (["update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib"], "submodules"),
    ],
)
def test_an_unsupported_repository_is_refused_by_name(project, arguments, message):
    create_repository(project, WRITE, TEST)
    run_git(project.root, *arguments)
    with pytest.raises(KxmError, match=message):
        project.start_run(name="fix")


@pytest.mark.parametrize("in_place", [False, True])
def test_large_untracked_files_are_never_hashed(project, monkeypatch, in_place):
    create_repository(project, WRITE, TEST)
    for index in range(200):
        with (project.root / f"{index}.bin").open("wb") as file:
            file.truncate(10_000_000)
    monkeypatch.delattr(changes, "file_digest")
    run = drive_new_run(project, in_place=in_place)
    assert run.status == "completed"
    assert ".bin" not in read_git(project.root, "ls-tree", run.history.workspace.checkpoint.commit)


@pytest.mark.parametrize("command", [".venv/bin/python -m pytest", "pytest"])
def test_four_tickets_test_their_own_code_in_an_editable_package(project, monkeypatch, command):
    script = """
        echo "VALUE = '$KXM_PARAM_TICKET'" > src/app/__init__.py
        echo "import app; test_value = lambda: {'$KXM_PARAM_TICKET': None}[app.VALUE]" > test_app.py
        touch "$OUT/$KXM_PARAM_TICKET.started"; wait_for_marker go; print_outcome passed
    """
    gate = {"kind": "command", "argv": ["env", *command.split()], "timeoutMs": 600_000}
    files = {"src/app/__init__.py": "VALUE = None\n", ".gitignore": ".venv/\n"}
    files[".kxm/gates.yaml"] = build_gate_registry(test=gate)
    create_repository(project, WRITE, TEST, files=files, agent_script=script)
    environment = project.root / ".venv"
    venv.create(environment, symlinks=True)
    site_directory = environment / "lib/python{}.{}/site-packages".format(*sys.version_info)
    search_path = f"{project.root}/src\n{Path(pytest.__file__).parents[1]}\n"
    launcher = f"#!{environment}/bin/python\nimport pytest\nraise SystemExit(pytest.main())\n"
    write_files(site_directory, {"__editable__.app.pth": search_path})
    write_files(environment, {"bin/pytest": launcher})
    (environment / "bin/pytest").chmod(0o755)
    monkeypatch.setenv("PATH", f"{environment}/bin", prepend=":")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    run_ids = [project.start_run(name=name, parameters={"ticket": name}).id for name in "wxyz"]

    with ThreadPoolExecutor(4) as threads:
        statuses = threads.map(lambda run_id: project.open_run(run_id).drive(), run_ids)
        try:
            wait_until(lambda: len(list(project.output_directory.glob("*.started"))) == 4)
            run_git(project.root, "checkout", "-b", "other")
            write_files(project.root, {"code.txt": "user\n"})
        finally:
            project.create_marker("go")
        assert list(statuses) == ["completed"] * 4
    assert read_git(project.root, "status", "-sb") == "## other\n M code.txt"
    for name in "wxyz":
        source = read_git(project.root, "show", f"kxm/{name}:src/app/__init__.py")
        assert source == f"VALUE = '{name}'"


def test_sigkill_at_seeded_points_loses_no_commit_and_no_file(project):
    create_repository(project, WRITE, TEST)
    write_files(project.root, {"code.txt": "user\n", "notes.txt": "private\n"})
    status = read_git(project.root, "status", "-sb")

    def drive_until(process_number):
        run = project.start_run()
        argv = [
            sys.executable,
            "-P",
            Path(__file__).with_name("killed_driver.py"),
            str(process_number),
        ]
        return run, subprocess.run(argv, cwd=project.root, capture_output=True, check=False)

    process_count = int(drive_until(0)[1].stdout)
    for index in random.Random(11).sample(range(1, process_count + 1), 30):
        run, driver = drive_until(index)
        assert driver.returncode == -signal.SIGKILL, (index, driver)
        if run.drive() == "blocked_uncertain":
            run.drive(recover="retry")
        assert run.status == "completed", (index, run.history.current_status)
        branch = run.history.workspace.branch
        assert read_git(project.root, "show", f"{branch}:code.txt") == "user\nrun", index
    assert read_git(project.root, "status", "-sb") == status
    run_git(project.root, "fsck")
