"""Corrupted records, records in a newer format, and the migration that adds checksums."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.exec.runtime.journal.helpers import execute_sql, get_store_path
from tests.support import build_step
from tests.support.projects import TO_TERMINAL

HEADER_SIZE = 100  # The header's application id identifies a foreign store.
DOWNGRADE_SCRIPT = """
    DROP TABLE run_checksums; DROP TABLE journal_checksums;
    DROP TABLE run_names; DROP TABLE run_statistics;
    DROP INDEX runs_by_time; DROP INDEX runs_by_status; DROP INDEX runs_by_workflow;
    PRAGMA user_version = 1
"""
STEPS = build_step("plan", {"passed": "review"}), build_step("review", TO_TERMINAL, "approval")


def read_run(project, run_id):
    """Return the repr of the run's stored data, or the error code if it cannot be read."""
    try:
        run = Runtime(project.root).open(run_id)
        journal = run.journal
        return repr((journal.row, journal.request, run.history.events, run.workflow.graph))
    except KxmError as error:
        return error.code


@pytest.mark.parametrize("replacement", [b"xq", b"\xff\xfe"])
def test_corrupted_word_never_yields_different_data(project, replacement):
    project.write_workflow(*STEPS)
    run_id = project.run_json("run", "default", "Add a health check", exit_code=3)["run"]["id"]
    path = get_store_path(project)
    original = path.read_bytes()
    expected = read_run(project, run_id)
    results = set()
    for word in re.compile(rb"\w{4,}").finditer(original, HEADER_SIZE):
        offset = word.start() + 1
        path.unlink()
        path.write_bytes(original[:offset] + replacement + original[offset + 2 :])
        result = read_run(project, run_id)
        assert result in (expected, "store_damaged"), (word, result)
        results.add(result)
    assert "store_damaged" in results


@pytest.mark.parametrize(
    ("original", "replacement", "code"),
    [
        ('"attempt":1', '"attempt":1,"workspace":"a"', "store_too_new"),
        ('"Settled"', '"FutureEvent"', "store_too_new"),
        ('"summary"', '"sumxary"', "store_damaged"),
        ('"passed"', '"unexpected"', "store_damaged"),
    ],
)
def test_unreadable_run_is_reported_and_other_runs_are_still_listed(
    project, original, replacement, code
):
    unreadable_id = project.run_workflow(*STEPS).id
    execute_sql(
        project, f"UPDATE journal SET entries = replace(entries, '{original}', '{replacement}')"
    )
    readable_id = project.run_workflow(*STEPS).id
    rows = project.run_json("runs", "list")["runs"]
    assert {row["id"]: row.get("error") for row in rows} == {readable_id: None, unreadable_id: code}
    error = project.run_json("runs", "status", unreadable_id, exit_code=1)
    assert error["error"] == code
    assert ("backup" in error["detail"]) == (code == "store_damaged")
    assert error["detail"] in project.run_kxm("runs", "list").stdout


def test_version_1_store_gains_checksums_and_its_driver_can_still_commit(project):
    run = project.run_workflow(*STEPS)
    with closing(sqlite3.connect(get_store_path(project), isolation_level=None)) as old_driver:
        old_driver.executescript(DOWNGRADE_SCRIPT)
        assert project.open_run().history.events == run.history.events
        assert execute_sql(project, "PRAGMA user_version") == [(2,)]
        ((last_key,),) = execute_sql(project, "SELECT max(key) FROM journal")
        entries = json.dumps([[run.history.updated_at, "Noted", {"text": "from version 1"}]])
        old_driver.execute("INSERT INTO journal VALUES (?, ?)", (last_key + 1, entries))
    assert project.open_run().history.notes[-1] == "from version 1"
    execute_sql(project, "UPDATE journal SET entries = replace(entries, 'passed by', 'pxssed by')")
    assert read_run(project, run.id) == "store_damaged"


@pytest.mark.parametrize("word", ["Settled", "summary", "review", "outcomes"])
def test_corruption_from_before_the_migration_is_reported(project, word):
    run = project.run_workflow(*STEPS)
    execute_sql(project, f"UPDATE journal SET entries = replace(entries, '{word}', 'x{word[1:]}')")
    with closing(sqlite3.connect(get_store_path(project))) as connection:
        connection.executescript(DOWNGRADE_SCRIPT)
    assert read_run(project, run.id) == "store_damaged"
