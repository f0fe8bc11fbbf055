"""`kxm backup` and `kxm restore`, with a real hub and real runs."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kxm_exec.base.hub_workspace import get_archive_path
from kxm_exec.runtime import Runtime
from tests.support import build_hub_definition, build_stage, build_step, run_kxm, wait_until
from tests.support.hubs import start_hub_process
from tests.support.projects import TO_TERMINAL, ScriptedProject

DEFINITIONS = [build_hub_definition(build_stage("only"))]


@pytest.fixture
def project(tmp_path):
    scripted_project = ScriptedProject(tmp_path)
    scripted_project.write_workflow(build_step("approve", TO_TERMINAL, "approval"))
    yield scripted_project
    scripted_project.close()


@pytest.fixture
def backup_directory(project, tmp_path):
    """A backup of a project with one waiting run."""
    project.start_run().drive()
    project.run_json("backup", "--out", tmp_path / "backup")
    return tmp_path / "backup"


def list_statuses(project):
    return [run["status"] for run in project.run_json("runs", "list")["runs"]]


def test_a_backup_under_load_restores_every_acknowledged_run(tmp_path):
    original, replacement, backup = tmp_path / "a", tmp_path / "b", tmp_path / "backup"
    original.mkdir()
    replacement.mkdir()
    run_ids, stop_event = [], threading.Event()
    archive_path = get_archive_path("run_" + "0" * 32)
    archive_path.parent.mkdir(parents=True)
    archive_path.write_text("{}")

    def start_runs(hub):
        while not stop_event.wait(0.005):
            run_ids.append(hub.start_run())

    with start_hub_process(original, DEFINITIONS) as hub, ThreadPoolExecutor(3) as pool:
        hub.register_agent()
        senders = [pool.submit(start_runs, hub) for _ in range(3)]
        try:
            wait_until(lambda: len(run_ids) >= 30)
            acknowledged_ids = set(run_ids)
            assert run_kxm("backup", "--out", backup, cwd=original).returncode == 0
        finally:
            stop_event.set()
        for sender in senders:
            sender.result()
        rejection = json.loads(run_kxm("restore", backup, "--json", cwd=original).stdout)
        assert rejection["error"] == "hub_already_running"
    archive_path.unlink()
    assert run_kxm("restore", backup, cwd=replacement).returncode == 0
    with start_hub_process(replacement, DEFINITIONS) as hub:
        coordinator = hub.register_agent()
        assert {
            coordinator.get_run(run_id)["id"] for run_id in acknowledged_ids
        } == acknowledged_ids
    assert archive_path.read_text() == "{}"


def test_a_restored_run_continues_and_the_replaced_store_is_kept(project, backup_directory):
    project.start_run().drive()
    (store,) = project.run_json("restore", backup_directory / "manifest.json")["stores"]
    assert list_statuses(project) == ["waiting"]
    run = project.open_run()
    run.decide()
    assert run.drive() == "completed"
    other_root = shutil.copytree(project.root, project.root.with_name("copy"))
    shutil.copytree(store["previous"], Runtime(other_root).state_directory.path)
    assert len(Runtime(other_root).list_runs()) == 2


def test_a_damaged_store_is_replaced_and_kept(project, backup_directory):
    Runtime(project.root).state_directory.store_path.write_bytes(b"damaged")
    (store,) = project.run_json("restore", backup_directory)["stores"]
    assert Path(store["previous"], "runs.db").read_bytes() == b"damaged"
    assert list_statuses(project) == ["waiting"]


@pytest.mark.parametrize(
    ("name", "damage", "expected"),
    [
        ("runtime.db", lambda content: content[:-1] + b"x", "does not match its SHA-256"),
        ("runtime.db", None, "is missing"),
        ("manifest.json", None, "not a complete backup"),
        ("manifest.json", lambda content: content[:40], "not a valid manifest"),
        ("manifest.json", lambda content: content.replace(b"runtime.db", b"../x"), "invalid entry"),
        (
            "manifest.json",
            lambda content: content.replace(b'"bytes": ', b'"bytes": 1'),
            "bytes, but the manifest has 1",
        ),
    ],
)
def test_an_invalid_backup_changes_nothing(project, backup_directory, name, damage, expected):
    project.start_run().drive()
    path = backup_directory / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    result = project.run_json("restore", backup_directory, exit_code=1)
    assert result["error"] == "backup_invalid"
    assert expected in result["detail"]
    assert list_statuses(project) == ["waiting", "waiting"]


def test_a_restore_is_rejected_while_a_run_is_driven(project, backup_directory):
    run = project.open_run()
    project.spawn_kxm("runs", "drive", run.id, "--wait")
    wait_until(lambda: run.is_driven)
    assert project.run_json("restore", backup_directory, exit_code=1)["error"] == "run_busy"


def test_a_dry_run_and_a_rejected_backup_write_nothing(project, backup_directory, tmp_path):
    project.start_run().drive()
    project.run_json("restore", backup_directory, "--dry-run")
    project.run_json("backup", "--out", tmp_path / "new", "--dry-run")
    assert (
        "not empty" in project.run_json("backup", "--out", backup_directory, exit_code=2)["detail"]
    )
    assert (list_statuses(project), (tmp_path / "new").exists()) == (["waiting"] * 2, False)


def test_a_backup_is_private(backup_directory):
    paths = (backup_directory, backup_directory / "runtime.db", backup_directory / "manifest.json")
    assert [path.stat().st_mode & 0o077 for path in paths] == [0, 0, 0]


def test_one_file_of_a_backup_does_not_select_the_whole_backup(project, backup_directory):
    result = project.run_json("restore", backup_directory / "runtime.db", exit_code=1)
    assert result["error"] == "backup_invalid"
