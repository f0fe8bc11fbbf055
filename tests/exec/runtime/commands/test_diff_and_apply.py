"""`kxm runs diff` and `kxm runs apply`, through real Git."""

import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kxm_compile import KxmError
from kxm_exec.queries.runtime_diffs import get_run_diff
from tests.exec.runtime.commands.repositories import (
    LINES,
    WRITER_STEP,
    create_repository,
    read_files,
    read_git,
    replace_line,
    run_writer,
)
from tests.support import KXM, build_step, write_files
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS, run_git

EDIT_LINE = "sed 's/^2$/run/' lines.txt > edited && mv edited lines.txt"


def test_diff_excludes_the_users_changes_and_is_an_exact_patch(project):
    script = rf"""{EDIT_LINE}; mv old.txt 'né w.txt'; printf '\0\1' > data.bin
        printf 'caf\351\r\n' > latin1.txt; print_outcome passed"""
    create_repository(project, WRITER_STEP, agent_script=script, files={"old.txt": "a\nb\nc\n"})
    run_git(project.root, "config", "diff.noprefix", "true")
    replace_line(project.root / "lines.txt", "19", "user")
    write_files(project.root, {"notes.txt": "untracked"})
    project.start_run(name="fix").drive()
    files = project.run_json("runs", "diff", "fix", "--stat")["files"]
    assert [tuple(file.values()) for file in files] == [
        ("data.bin", "added", None, None, None),
        ("latin1.txt", "added", None, 1, 0),
        ("lines.txt", "modified", None, 1, 1),
        ("né w.txt", "renamed", "old.txt", 0, 0),
    ]
    patch = subprocess.check_output([KXM, "runs", "diff", "last"], cwd=project.root)
    subprocess.run(["git", "apply"], input=patch, cwd=project.root, check=True)
    assert (project.root / "latin1.txt").read_bytes() == b"caf\xe9\r\n"
    assert project.open_run().apply() == []


def test_diff_by_step_and_file_and_at_an_approval(project):
    create_repository(
        project,
        build_step("a", {"passed": "b"}, repositories=WRITE_ACCESS),
        build_step("b", {"passed": "ok"}, repositories=WRITE_ACCESS),
        build_step("ok", TO_TERMINAL, "approval"),
        agent_script='echo $KXM_STEP > "$KXM_STEP*.txt"; print_outcome passed',
    )
    output = project.run_kxm("run", "--name", "fix").stdout
    assert "2 files changed, +2 -0" in output and "kxm runs diff fix" in output
    run = project.open_run()
    assert "+b" in run.diff("b") and "+a" not in run.diff("b")
    assert run.diff("ok") == ""
    diff = get_run_diff(run)
    assert [diff.read_patch(file) for file in diff.list_files()] == [run.diff("a"), run.diff("b")]


def test_apply_merges_without_touching_the_index(project):
    run = run_writer(project, f"{EDIT_LINE}; mkdir bin; echo x > bin/tool; chmod +x bin/tool")
    path = project.root / "lines.txt"
    replace_line(path, "19", "user")
    path.chmod(0o600)
    run_git(project.root, "add", "lines.txt")
    index, files = read_git(project.root, "ls-files", "--stage"), read_files(project.root)
    assert len(project.run_json("runs", "apply", run.id, "--dry-run")["applied"]) == 2
    assert read_files(project.root) == files
    assert project.run_json("runs", "apply", run.id)["applied"] == ["bin/tool", "lines.txt"]
    assert path.read_text() == LINES.replace("\n2\n", "\nrun\n").replace("19", "user")
    assert path.stat().st_mode & 0o777 == 0o600
    assert (project.root / "bin/tool").stat().st_mode & 0o100
    assert read_git(project.root, "ls-files", "--stage") == index
    assert run.apply() == []


def test_conflicts_change_nothing(project):
    run = run_writer(project, f"{EDIT_LINE}; mkdir d; for f in new d/f clean; do echo > $f; done")
    for user_files, conflict in (
        ({"lines.txt": "rewritten"}, "lines.txt"),
        ({"new": "ignored", ".gitignore": "new"}, "new"),
        ({"new/file": "a directory"}, "new"),
        ({"d": "a file"}, "d/f"),
    ):
        write_files(project.root, user_files)
        files = read_files(project.root)
        with pytest.raises(KxmError) as raised:
            run.apply()
        assert raised.value.details["conflicts"] == [conflict]
        assert read_files(project.root) == files
        run_git(project.root, "clean", "-fdx")
        run_git(project.root, "checkout", ".")
    (project.root / "d").symlink_to(project.output_directory)
    result = project.run_kxm("runs", "apply", "last")
    assert result.returncode == 1 and "  d/f\n" in result.stderr
    assert not (project.output_directory / "f").exists()


def test_run_apply_keeps_the_result_after_a_conflict(project):
    script = f"echo run > new; echo $KXM_PARAM_USER > '{project.root}/new'; print_outcome passed"
    create_repository(project, WRITER_STEP, agent_script=script)
    result = project.run_json("run", "--apply", "--param", "user=other", exit_code=1)
    assert (result["error"], result["run"]["status"]) == ("apply_conflict", "completed")
    (project.root / "new").unlink()
    project.write_scripts(agent="echo run > new; print_outcome passed")
    assert project.run_json("run", "--apply")["applied"] == ["new"]


def test_killed_apply_loses_nothing_and_can_be_repeated(project):
    script = f"{EDIT_LINE}; mv moved.txt new.txt; rm -r gone file; mkdir file; echo > file/child"
    moved_text = LINES.replace("\n", " moved\n")
    run = run_writer(project, script, {"moved.txt": moved_text, "gone/a": "a", "file": "b"})
    replace_line(project.root / "lines.txt", "19", "user")
    replace_line(project.root / "moved.txt", "19 moved", "user")
    backup = shutil.copytree(project.root, project.root.with_name("backup"))
    old_files = read_files(project.root)

    def apply_until(operation_number):
        shutil.rmtree(project.root)
        shutil.copytree(backup, project.root)
        argv = [sys.executable, Path(__file__).with_name("killed_apply.py"), str(operation_number)]
        return subprocess.run(argv, cwd=project.root, capture_output=True, check=False)

    operation_count = int(apply_until(0).stdout)
    new_files = read_files(project.root)
    assert b"user" in new_files["new.txt"]
    partial_count = 0
    for number in random.Random(1).sample(range(1, operation_count + 1), 15):
        assert apply_until(number).returncode == -signal.SIGKILL
        files = read_files(project.root)
        partial_count += files not in (old_files, new_files)
        assert all(text in (old_files.get(p), new_files.get(p)) for p, text in files.items())
        assert "lines.txt" in files and {"moved.txt", "new.txt"} & files.keys()
        run.apply()
        assert read_files(project.root) == new_files
    assert partial_count
