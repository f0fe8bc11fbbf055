"""The run store's location, permissions, error handling and migrations."""

import resource
import stat

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.journal import store
from tests.exec.runtime.journal.helpers import execute_sql, get_store_path
from tests.support import COMPLETED, build_step
from tests.support.projects import TO_TERMINAL, build_back_edge, list_outcomes

APPROVAL = build_step("ok", TO_TERMINAL, "approval")


def test_runs_are_stored_privately_outside_the_project_and_share_one_definition(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    paths_before = sorted(project.root.rglob("*"))
    assert [project.start_run().drive() for _ in range(2)] == ["completed"] * 2
    assert sorted(project.root.rglob("*")) == paths_before
    assert execute_sql(project, "SELECT count(*) FROM definitions") == [(1,)]
    assert stat.S_IMODE(Runtime(project.root).state_directory.path.stat().st_mode) == 0o700


def test_full_disk_stops_the_driver_without_data_loss(project):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    looping_step = build_step(
        "a", {"passed": COMPLETED, "again": build_back_edge("a", 19)}, maxAttempts=20
    )
    project.write_workflow(
        looping_step,
        agent_script="[ $KXM_ATTEMPT = 20 ] && print_outcome passed || print_outcome again",
    )
    driver = project.spawn_kxm("run", preexec_fn=limit_file_size)
    output, _ = driver.communicate()
    run = project.open_run()
    assert driver.returncode == 1
    assert "Traceback" not in output
    assert "check the free disk space" in output and f"kxm runs drive {run.id}" in output
    assert len(list_outcomes(run)) == output.count("  again  ") > 0
    assert run.drive() == "completed"
    assert len(list_outcomes(run)) == 20
    assert len(project.calls) <= 21


@pytest.mark.parametrize("intact_byte_count", [0, 4096])
def test_corrupted_store_is_reported_and_left_unchanged(project, intact_byte_count):
    project.write_workflow(APPROVAL)
    run_id = project.run_json("run", exit_code=3)["run"]["id"]
    store_path = get_store_path(project)
    corrupted_content = store_path.read_bytes()[:intact_byte_count] + b"\xa5" * 20_000
    store_path.write_bytes(corrupted_content)
    for command in (["run"], ["runs", "list"], ["runs", "approve", run_id]):
        error = project.run_json(*command, exit_code=1)
        assert error["error"] == "store_damaged"
        assert str(store_path) in error["detail"]
    assert store_path.read_bytes() == corrupted_content


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE journal SET entries = '[[1,'",
        "UPDATE journal SET entries = replace(entries, 'Began', 'Bxgan')",
        "UPDATE journal SET entries = replace(entries, 'attempt', 'attxmpt')",
        "DELETE FROM journal",
    ],
)
def test_corrupted_journal_is_reported(project, statement):
    project.run_workflow(APPROVAL)
    execute_sql(project, statement)
    with pytest.raises(KxmError) as error:
        project.open_run()
    assert error.value.code == "store_damaged"


def test_waiting_run_survives_a_migration_and_an_older_version_rejects_the_store(
    project, monkeypatch
):
    project.run_workflow(APPROVAL)
    migrations = [
        *store.STORE_FORMAT.migrations,
        ["ALTER TABLE runs RENAME TO old", "ALTER TABLE old RENAME TO runs"],
    ]
    with monkeypatch.context() as patch:
        patch.setattr(store, "STORE_FORMAT", store.STORE_FORMAT._replace(migrations=migrations))
        run = project.open_run()
        run.decide()
        assert run.drive() == "completed"
        assert execute_sql(project, "PRAGMA user_version") == [(len(migrations),)]
    with pytest.raises(KxmError, match="newer kxm-toolkit"):
        project.open_run()
