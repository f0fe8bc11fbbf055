"""What a clone learns from the runs that other machines started and executed."""

import sqlite3
from contextlib import closing
from datetime import timedelta

from kxm_exec.runtime import Runtime
from tests.exec.runtime.policy import test_route_recovery as route_recovery
from tests.support import build_step
from tests.support.projects import TO_TERMINAL


def test_statistics_do_not_depend_on_the_order_in_which_runs_were_imported(project):
    project.write_workflow(
        build_step("work", TO_TERMINAL), agent_script="print_outcome $KXM_PARAM_IS"
    )
    for outcome in TO_TERMINAL:
        project.start_run(parameters={"is": outcome}).drive()
    expected = project.run_json("runs", "stats")
    store_path = Runtime(project.root).state_directory.store_path
    with closing(sqlite3.connect(store_path)) as connection, connection:
        connection.execute("UPDATE run_statistics SET rowid = -rowid")
    assert project.run_json("runs", "stats") == expected


def test_run_from_another_clone_inherits_a_permanent_route_switch(project):
    fallback = route_recovery.ON_RATE_LIMIT | {"revert": "never"}
    script = "[ $KXM_MODEL = small ] && fail rate_limit"
    route_recovery.write_project(project, script, fallback=fallback)
    assert project.start_run().drive() == "completed"
    root, _ = project.create_clone("other")
    assert Runtime(root).start().drive() == "completed"
    assert route_recovery.list_models(project) == ["small", "large", "large"]


def test_prune_removes_a_run_whose_work_was_never_fetched(project):
    script = "echo fixed > result.txt; print_outcome passed"
    step = build_step("work", TO_TERMINAL, repositories={"control": "write"})
    project.write_workflow(step, agent_script=script)
    root, _ = project.create_clone("other")
    run = project.start_run()
    assert run.drive() == "completed"
    runtime = Runtime(root)
    assert len(runtime.list_runs()) == 1
    result = runtime.prune(timedelta(0))
    assert (result.removed, result.kept) == ([run.id], {})
    assert runtime.list_runs() == []
